"""The patterns of blocks, and the wildcards of grants."""

from fnmatch import fnmatchcase


def matches(pattern: str, name: str) -> bool:
    """`*` stands for any text, and nothing else is special."""
    if "*" not in pattern:
        return pattern == name
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def wildcards_over(tool: str) -> list[str]:
    """Every `prefix.*` that a name falls under, the longest first."""
    return [f"{tool[:index]}.*" for index in range(len(tool) - 2, 0, -1) if tool[index] == "."]
