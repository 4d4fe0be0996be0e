"""MCP clients' own configs: where they are, and the servers in them."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from shutgate.git import top_level
from shutgate.policy.errors import PolicyError, Problem
from shutgate.policy.lock import bad_json
from shutgate.policy.source import shown_path
from shutgate.policy.values import Json, parse_json
from shutgate.review.files import read_text, trouble

_IN_PROJECTS = (".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".codex/config.toml", ".gemini/settings.json")
_SECTIONS = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",))
URL_KEYS = ("url", "serverUrl", "httpUrl")
JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"'
REFERENCE = re.compile(r"\$\{(?:(?P<kind>env|input):)?(?P<name>[^{}:]+)(?::-(?P<default>[^{}]*))?\}")
_Scalar = str | int | float | bool | None


class ClientServer(Struct, kw_only=True):
    name: str
    section: tuple[str, ...]
    line: int
    type: str | None = None
    enabled: bool = True
    disabled: bool = False
    command: str | None = None
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar] | None = None
    env_file: str | None = msgspec.field(default=None, name="envFile")
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, _Scalar] | None = None
    # Codex expands nothing, and names variables with these instead.
    env_vars: list[str] = []
    bearer_token_env_var: str | None = None
    http_headers: dict[str, _Scalar] = {}
    env_http_headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        self.enabled &= not self.disabled

    @property
    def words(self) -> list[str]:
        return [self.command or "", *map(as_text, self.args or ())]

    @property
    def gate_name(self) -> str | None:
        """The policy's name for it, if the client starts it through `shutgate mcp`."""
        words = self.words
        for index, word in enumerate(words[:-2]):
            if re.fullmatch(r"shutgate([@=\[].*)?", os.path.basename(word)) and words[index + 1] == "mcp":
                return words[index + 2]
        return None

    def names_policy(self, path: str) -> bool:
        named = (word for flag, word in pairwise(self.words) if flag == "--policy")
        return os.path.realpath(path) in map(os.path.realpath, named)


def as_text(value: _Scalar) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def expanded(text: str, environ: Mapping[str, str]) -> str | None:
    """None if it needs a variable that is unset, or something that the client asks its user for."""

    def value(found: re.Match[str]) -> str | None:
        return None if found["kind"] == "input" else environ.get(found["name"]) or found["default"]

    if any(value(found) is None for found in REFERENCE.finditer(text)):
        return None
    return REFERENCE.sub(lambda found: value(found) or "", text)


class ClientConfig(Struct):
    path: str
    text: str
    servers: list[ClientServer]

    @property
    def is_toml(self) -> bool:
        return self.path.lower().endswith(".toml")

    @property
    def project(self) -> str:
        """The folder in which the client starts its servers, if this is a project's config."""
        folder = os.path.dirname(os.path.abspath(self.path))
        return os.path.dirname(folder) if os.path.basename(folder) in map(os.path.dirname, _IN_PROJECTS) else folder


class Clients(Struct):
    """What the clients of a project are set to start, each with its config's path."""

    servers: list[tuple[str, ClientServer]] = []
    unreadable: list[Problem] = []

    @classmethod
    def of(cls, folder: str, named: Sequence[str] = ()) -> "Clients":
        found = cls()
        for path in dict.fromkeys(map(shown_path, [*map(os.path.abspath, named), *_project_configs(folder)])):
            try:
                found.servers += [(path, server) for server in read_config(path).servers if server.enabled]
            except PolicyError as error:
                found.unreadable += error.problems
        return found

    def supply(self, server: str, reference: str) -> bool:
        """Whether a client gives this secret to the gate that it starts for this server."""
        gates = (each for _, each in self.servers if each.gate_name == server)
        return any(reference == f"env:{name}" for each in gates for name in (*(each.env or ()), *each.env_vars))

    def values(self, server: str, policy_path: str) -> dict[str, str]:
        """The variables that clients give the gate which they start for this server of this very policy."""
        gates = (each for _, each in self.servers if each.gate_name == server and each.names_policy(policy_path))
        given = {name: expanded(as_text(text), os.environ) for each in gates for name, text in (each.env or {}).items()}
        return {name: value for name, value in given.items() if value}


def _project_configs(folder: str) -> list[str]:
    """Those in the policy's folder, and in each above it within its repository."""
    folders, top = [folder], top_level(folder)
    while top and os.path.realpath(folders[-1]).startswith(os.path.join(top, "")) and len(folders) < 64:
        folders.append(os.path.dirname(folders[-1]))
    return [path for each in folders for name in _IN_PROJECTS if os.path.exists(path := os.path.join(each, name))]


def read_config(path: str) -> ClientConfig:
    """Raises PolicyError, with the place."""
    return parse_config(path, read_text(path))


def parse_config(path: str, text: str) -> ClientConfig:
    config = ClientConfig(path, text, [])
    data = _parse_toml(config) if config.is_toml else _parse_json(config)
    if type(data) is not dict:
        raise trouble(path, "This is not an MCP client's config.", "It should be an object with `mcpServers`.")
    sections: dict[tuple[str, ...], Json] = {
        keys: found for keys in _SECTIONS if (found := _dig(data, keys)) is not None
    }
    if not sections:
        sections[()] = {n: s for n, s in data.items() if type(s) is dict and s.keys() & {"command", *URL_KEYS}}
    for section, entries in sections.items():
        if type(entries) is not dict:
            raise trouble(path, f"`{'.'.join(section)}` is not an object.", "It should give each server by its name.")
        offset = config.text.find(section[-1]) if section else 0
        for name, entry in entries.items():
            place = re.compile(rf'["\'.]{re.escape(name)}["\'\].]').search(config.text, max(0, offset))
            line = config.text.count("\n", 0, place.start() if place else 0) + 1
            config.servers.append(_server(path, entry, {"name": name, "section": section, "line": line}))
    return config


def _dig(data: Json, keys: tuple[str, ...]) -> Json:
    for key in keys:
        data = data.get(key) if type(data) is dict else None
    return data


def _server(path: str, entry: Json, place: dict[str, Any]) -> ClientServer:
    about = f"In the server `{place['name']}`"
    if type(entry) is not dict:
        raise trouble(path, f"{about}: this is not an object.", line=place["line"])
    url = next((entry[key] for key in URL_KEYS if entry.get(key)), None)
    try:
        server = msgspec.convert(entry | place | {"url": url}, ClientServer)
    except msgspec.ValidationError as error:
        raise trouble(path, f"{about}: {error}.", line=place["line"]) from None
    if server.enabled and bool(server.command) == bool(server.url):
        raise trouble(path, f"{about}: there must be either a `command` or a `url`.", line=place["line"])
    return server


def _parse_toml(config: ClientConfig) -> Json:
    try:
        return tomllib.loads(config.text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line ([0-9]+)", str(error))
        last = config.text.rstrip().count("\n") + 1
        raise trouble(config.path, f"This is not valid TOML: {error}.", line=int(line[1]) if line else last) from None


def _parse_json(config: ClientConfig) -> Json:
    plain = plain_json(config.text)
    try:
        parse_json(plain.encode())
    except ValueError as error:
        raise bad_json(error, config.path, "Check the commas, brackets and quotes.") from None
    return json.loads(plain)


def plain_json(text: str) -> str:
    """With comments and trailing commas blanked out, so that everything else keeps its place."""

    def blank(found: re.Match[str]) -> str:
        return found[0] if found[0].startswith('"') else re.sub(r"[^\r\n]", " ", found[0])

    for unwanted in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*+[}\]])"):
        text = re.sub(f"{JSON_STRING}?|{unwanted}", blank, text, flags=re.DOTALL)
    return text
