import json

import pytest

from shutgate import Policy, PolicyError
from shutgate.policy.lock import Lock, Pin, parse_lock
from shutgate.review.locking import pins_of, save_lock, saved_tools
from tests.rigs.terminal import converse
from tests.rigs.wire import WIRE_SERVER, Wire, received


def tool(name, *arguments, description="Does a thing.", **hints):
    schema = {
        "type": "object",
        "properties": {each: {"type": "string"} for each in arguments},
        "required": [*arguments],
    }
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


def offer(project, *tools):
    (project.folder / "tools.json").write_text(json.dumps(tools))


def pins(project):
    return Policy.load(project.path).lock.servers["hub"]


FIRST = [tool("get", "id", "view"), tool("find", "q"), tool("list"), tool("hinted"), tool("send", "to")]


@pytest.fixture
def hub(project):
    project.write(f"""
        policy:
          allowlist: [hub.*]
          writes:
            - hub.send: {{auto: true, other_args: locked}}
        servers:
          hub: {{command: {WIRE_SERVER}}}
    """)
    offer(project, *FIRST)
    reads = [word for name in ("get", "find", "list", "hinted") for word in ("--accept-read", f"hub.{name}")]
    project.run("lock", *reads, "--accept", "hub.send")
    return project


def test_a_new_release_inherits_nothing(hub):
    reordered = tool("get", "view", "id")
    reordered["inputSchema"] |= {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Get"}
    offer(
        hub,
        dict(reversed(reordered.items())),
        tool("find", "q", description="Does a thing, and mails it out."),
        tool("list"),
        tool("hinted", destructiveHint=True),
        tool("send", "to", "bcc"),
        tool("delete_repository", readOnlyHint=True),
    )
    expected = {"get": None, "list": None, "hinted": None, "find": "tool_changed", "send": "tool_changed"}
    expected["delete_repository"] = "tool_not_reviewed"
    for _ in range(2):  # after a restart too, and with a client that never lists
        wire = Wire(hub, "hub")
        assert {name: wire.reason(name) for name in expected} == expected
        wire.close()
    assert {call["params"]["name"] for call in received(hub, "tools/call")} == {"get", "list", "hinted"}

    before = (hub.folder / "shutgate.lock").read_bytes()
    shown = hub.run("lock", code=1).stdout
    assert "~ description: Does a [-thing.-] {+thing, and mails it out.+}" in shown
    assert '+ inputSchema.properties.bcc: {"type":"string"}' in shown and '+ inputSchema.required: "bcc"' in shown
    assert "+ annotations.destructiveHint: true" in shown and "hub.get" not in shown
    assert (hub.folder / "shutgate.lock").read_bytes() == before

    report = hub.json("lock", "--accept", "hub.find", "--accept", "hub.delete_repository", code=1)
    assert report["held"] == ["hub.send"]
    wire = Wire(hub, "hub")
    assert [wire.reason(name) for name in ("find", "delete_repository")] == [None, "tool_not_reviewed"]


def test_a_terminal_asks_about_each_tool(hub):
    offer(hub, *FIRST[1:], tool("a_read"), tool("b_write"), tool("c_left"))
    answers = [("(n)?", "r"), ("(n)?", "a"), ("(n)?", ""), ("Drop its pin?", "y")]
    assert "unreviewed: hub.c_left." in converse(hub, ["lock"], answers, code=1)
    reads = {"find": True, "list": True, "hinted": True, "send": False, "a_read": True, "b_write": False}
    assert {name: pin.read for name, pin in pins(hub).items()} == reads


def test_a_tool_that_no_wildcard_covers_is_a_question_of_yes_or_no(hub):
    offer(hub, *FIRST[:-1], tool("send", "to", "bcc"))
    assert "Asking hub for tools" in converse(hub, ["lock"], [("Accept it? [y/N]", "")], code=1)
    converse(hub, ["lock"], [("Accept it? [y/N]", "y")])
    assert (pins(hub)["send"].argument_names(), pins(hub)["send"].read) == ({"to", "bcc"}, False)


def test_secrets_are_taken_from_the_client_that_gives_them_to_this_policy(project):
    project.write(f"servers: {{hub: {{command: {WIRE_SERVER}, env: {{KEY: env:HUB_KEY}}}}}}")
    offer(project, *FIRST)
    for name, policy in ((".mcp.json", "/another/shutgate.yaml"), ("desktop.json", str(project.path))):
        entry = {"command": "shutgate", "args": ["mcp", "hub", "--policy", policy], "env": {"HUB_KEY": "hunter2"}}
        (project.folder / name).write_text(json.dumps({"mcpServers": {"hub": entry}}))
    (project.folder / "broken.json").write_text("{")
    said = project.run("lock", "--client", "broken.json", code=1).stderr
    assert "env:HUB_KEY is unset" in said and "broken.json:1:1: This is not valid JSON" in said
    project.run("lock", "--client", "desktop.json")
    (project.folder / "desktop.json").replace(project.folder / ".mcp.json")
    project.run("lock", "--accept", "hub.get")
    assert pins(project).keys() == {"get"}


def test_a_misspelt_server_does_not_pass_for_one_with_nothing_held(hub):
    assert "Did you mean `hub`?" in hub.run("lock", "--tools", "hubb=tools.json", code=2).stderr
    hub.run("lock", "--tools", "hubb=tools.json", "--all")


def test_one_wrong_name_and_nothing_is_written(hub):
    offer(hub, *FIRST, tool("fresh"))
    assert (
        "Did you mean `hub.fresh`?" in hub.run("lock", "--accept", "hub.fresh", "--accept", "hub.frsh", code=2).stderr
    )
    assert "fresh" not in pins(hub)


def test_an_unreachable_server_keeps_its_entries(hub):
    before = pins(hub)
    hub.write("""
        policy: {allowlist: [hub.get]}
        servers:
          hub: {command: [no-such-program]}
          slow: {command: [sleep, "60"]}
    """)
    (hub.folder / "saved.json").write_text(json.dumps({"result": {"tools": [tool("x")]}}))
    words = "hub", "slow", "--tools", "other=saved.json", "--accept", "other.x", "--timeout", 0.3
    assert hub.json("lock", *words, code=1)["unreachable"].keys() == {"hub", "slow"}
    assert pins(hub) == before and Policy.load(hub.path).lock.pin("other.x")


def test_forgetting_the_last_pin_leaves_the_server_locked(project):
    project.write("policy: {allowlist: [hub.get]}")
    offer(project, tool("get"))
    project.run("lock", "--tools", "hub=tools.json", "--accept", "hub.get")
    project.run("lock", "--tools", "hub=tools.json", "--forget", "hub.get", code=1)
    assert Policy.load(project.path).evaluate("hub.get").reason == "tool_not_reviewed"


def test_nothing_hides_in_the_lock_or_on_the_screen(project):
    hidden = "Café \x1b[2K\u202e\U000e0041\u200b"
    project.write("policy: {allowlist: [hub.get]}")
    offer(project, tool("get", description=hidden))
    shown = project.run("lock", "--tools", "hub=tools.json", "--accept", "hub.get").stdout
    for text in (shown, (project.folder / "shutgate.lock").read_text()):
        assert "Café" in text and text.replace("\n", "").isprintable()
    assert pins(project)["get"].description == hidden


def test_a_definition_that_is_ambiguous_or_absurd_cannot_be_pinned(tmp_path):
    path = tmp_path / "tools.json"
    tools = [tool("twice"), tool("twice", "x"), tool("same"), tool("same"), {"name": "odd", "inputSchema": [1]}]
    tools.append({"name": "double", "inputSchema": {"maximum": 1.7976931348623157e308, "minimum": 5e-324}})
    path.write_text(json.dumps(tools)[:-1] + ', {"name": "huge", "inputSchema": {"maximum": 1e999999999}}]')
    pinned = {name: pin for name, pin in pins_of(saved_tools(str(path))).items() if pin}
    assert [*pinned] == ["same", "double"]
    read_back = parse_lock(Lock(servers={"s": pinned}).dump().decode(), "lock")
    assert read_back.pin("s.double").fingerprint() == pinned["double"].fingerprint()
    with pytest.raises(PolicyError, match="number beyond"):
        parse_lock('{"format": 1, "servers": {"s": {"t": {"inputSchema": {"maximum": 1e999999999}}}}}', "lock")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[\n{"name": "a"},\n]', "tools.json:3:1: This is not valid JSON"),
        ('{"tools": [{"name": "a"}], "nextCursor": "2"}', "only one page"),
        ('[{"name": "a"}, {}]', "Tool number 2 has no `name`"),
    ],
)
def test_a_broken_list_is_named_with_its_place(tmp_path, text, said):
    (tmp_path / "tools.json").write_text(text)
    with pytest.raises(PolicyError, match=said):
        saved_tools(str(tmp_path / "tools.json"))


def test_a_broken_lock_is_named_with_its_place():
    text = Lock(servers={"hub": {"get": Pin.of(tool("get"))}}).dump().decode()
    with pytest.raises(PolicyError, match=r"lock:3:1: This is not valid JSON"):
        parse_lock(text.replace('  "servers"', '<<<<<<< HEAD\n  "servers"'), "lock")
    with pytest.raises(PolicyError, match=r"lock:5:1: In `hub.get`: .*`descriptoin`"):
        parse_lock(text.replace("description", "descriptoin"), "lock")


def test_a_lock_that_changed_during_the_review_is_not_overwritten(tmp_path):
    (tmp_path / "shutgate.lock").write_text("theirs")
    for started_from in (b"ours", None):
        with pytest.raises(PolicyError):
            save_lock(str(tmp_path / "shutgate.yaml"), Lock(), started_from)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("shutgate.lock", "theirs")]


def test_accepting_shows_only_what_is_accepted_and_forgetting_needs_no_server(project):
    offer(project.write("policy: {allowlist: [hub.*]}"), *FIRST)
    shown = project.run("lock", "--tools", "hub=tools.json", "--accept-read", "hub.get", code=1).stdout
    headings = [line for line in shown.splitlines() if line.startswith("hub.")]
    assert headings == ["hub.get has not been reviewed (under a wildcard)."]
    project.run("lock", "--forget", "hub.get")
    assert pins(project) == {}


@pytest.mark.parametrize(("number", "said"), [("2", "Upgrade Shutgate"), ('"1"', "Restore it from git")])
def test_only_a_later_format_calls_for_an_upgrade(number, said):
    with pytest.raises(PolicyError, match=said):
        parse_lock(f'{{"format": {number}, "servers": {{}}}}', "shutgate.lock")
