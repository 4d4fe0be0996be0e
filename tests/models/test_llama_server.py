"""The official SDKs, through the gateway, to a real model.

Opt in with SHUTGATE_TEST_GGUF, the path of a small chat model, and `llama-server` on the PATH. With `-s` it prints how
far each reservation exceeded the real cost.
"""

import os
import socket
import subprocess
from contextlib import suppress
from decimal import Decimal

import anthropic
import httpx2
import openai
import pytest

from tests.rigs.gateway import Gateway, token
from tests.rigs.programs import program
from tests.rigs.project import eventually

MODEL = os.environ.get("SHUTGATE_TEST_GGUF")
KEY = "llama-key-0123456789"
PROMPTS = ("Name a colour.", "Sum up this complaint. " + "The parcel came late, and the box was wet and torn. " * 40)
POLICY = """
    policy:
      routes: [smol, smol-messages]
    agents:
      bot: {{token: env:BOT_TOKEN}}
    providers:
      llama: {{api: openai, base_url: "{url}/v1", secret: env:LLAMA_KEY, prepaid: true}}
      llama-messages: {{api: anthropic, base_url: "{url}", secret: env:LLAMA_KEY, prepaid: true}}
    routes:
      smol: &smol {{provider: llama, model: smol, max_output_tokens: 32, price: {{input: 1, output: 4}}}}
      smol-messages: {{<<: *smol, provider: llama-messages}}
"""


def start_llama(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--alias smol --host 127.0.0.1 --port {port} --offline --no-webui --api-key {KEY} -c 4096 -np 1 -ub 1024"
    command = [program("llama-server"), "-m", MODEL, *flags.split(), "--embeddings", "--pooling", "mean", "-t", "1"]
    project.callback(project.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)

    def healthy():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    eventually(healthy, seconds=90)
    return f"http://127.0.0.1:{port}"


@pytest.mark.skipif(not MODEL, reason="set SHUTGATE_TEST_GGUF")
@pytest.mark.timeout(600)
def test_all_four_apis_whole_and_streamed(project):
    project.write(POLICY.format(url=start_llama(project)))
    for provider in ("llama", "llama-messages"):
        project.run("credit", provider, "1")
    gateway = Gateway(project, env={"LLAMA_KEY": KEY})
    options = {"api_key": token("bot"), "max_retries": 0, "http_client": httpx2.Client(trust_env=False, timeout=200)}
    gpt = openai.OpenAI(base_url=f"{gateway.url}/v1", **options)
    claude = anthropic.Anthropic(base_url=gateway.url, **options)
    for prompt in PROMPTS:
        asking = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 1000}
        assert gpt.chat.completions.create(model="smol", **asking).choices[0].message.content
        chunks = gpt.chat.completions.create(model="smol", stream=True, **asking)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert gpt.responses.create(model="smol", input=prompt).output_text
        assert list(gpt.responses.create(model="smol", input=prompt, stream=True))[-1].response.output_text
        assert len(gpt.embeddings.create(model="smol", input=prompt).data[0].embedding) > 100
        assert claude.messages.create(model="smol-messages", **asking).content[0].text
        with claude.messages.stream(model="smol-messages", **asking) as stream:
            assert stream.get_final_text()

    sends, results = project.records(event="send"), project.records(event="result")
    for send, result in zip(sends, results, strict=True):
        print(f"{send['api']:<11}{send['reserved_usd'] / result['cost_usd']:5.1f}x {result.get('usage')}")
        assert result["status"] == "ok" and result["usage"]["output"] <= 32
        assert 0 < result["cost_usd"] < send["reserved_usd"]
    left = sum(Decimal(str(each["available_usd"])) for each in project.json("status")["balances"])
    assert (len(sends), left) == (14, 2 - sum(Decimal(str(result["cost_usd"])) for result in results))
