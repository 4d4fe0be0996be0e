"""The model of the tools that a provider runs, from docs/labels.md and models.md."""

import re

from tests.model.grants import scope_entries, unexpired


def fields_needed(fields):
    """The entries of `allow_fields` without which a request may not hold these fields."""
    return fields.keys() - {"tools"} | {f"tools.{tool['type']}" for tool in fields.get("tools", [])}


def names(fields):
    """What labels call the tools in a request. A search among the request's own tools has no name."""
    found = [re.sub(r"_\d{8}$", "", tool["type"]) for tool in fields.get("tools", [])]
    found += [f"mcp.{server['name']}" for server in fields.get("mcp_servers", [])]
    found += ["web_search" for name in ("web_search_options", "search_parameters") if name in fields]
    found += ["plugins"] if "plugins" in fields else []
    return [f"builtin.{name}" for name in found if not name.startswith("tool_search")]


def is_open(label, tool, now):
    """Whether the label lets a request carry the tool. Neither `reads` nor `otherwise` helps."""
    (entry,) = scope_entries([{"only": label["to"]}], tool)
    return bool(entry and unexpired([entry], now)) and not entry.keys.keys() & {"args", "after", "limits"}
