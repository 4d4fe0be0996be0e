import re
import subprocess
from pathlib import Path

from tests.rigs.gateway import Gateway, token
from tests.rigs.programs import program

PAGE = Path(__file__).parents[2] / "docs/console.md"


def test_the_script_in_the_docs_sets_a_block(project):
    program("curl")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL))
    gateway = Gateway(project.write(blocks["yaml"]), tokens=("support-bot", "on-call"))
    assert gateway.greeting["console"] == f"{gateway.url}/"
    variables = project.environ(GATEWAY=gateway.url, ON_CALL_TOKEN=token("on-call"), no_proxy="127.0.0.1")
    subprocess.run(["sh", "-c", blocks["sh"]], env=variables, check=True)
    assert project.json("explain", "kb.read", "--agent", "support-bot", code=3)["reason"] == "incident_deny"
