"""A policy and its lock as they stand in a file or in a git revision."""

import os

from msgspec import Struct
from msgspec.structs import replace

from shutgate.git import git
from shutgate.policy.errors import PolicyError
from shutgate.policy.evaluator import Policy
from shutgate.policy.lock import LOCK_NAME
from shutgate.policy.source import Source, shown_path

NOTHING = b"policy:\n"  # a policy that grants nothing


class NoVersion(Exception):
    """A name gives no policy. The message says why."""


class Version(Struct, frozen=True):
    source: Source
    revision: str | None = None

    def validate(self) -> None:
        """Raises PolicyError, naming the revision along with each place."""
        try:
            Policy(self.source, environ={})
        except PolicyError as error:
            prefix = f"{self.revision}:" if self.revision else ""
            raise PolicyError(replace(each, file=prefix + each.file) for each in error.problems) from None


def find_version(name: str, policy_path: str, needed: bool = False) -> Version:
    """`name` is a policy, a folder with one, or a revision of the repository that `policy_path` is in.

    A revision without the policy grants nothing, unless one is `needed`.
    """
    path = os.path.abspath(policy_path)
    folder, file = os.path.split(path)
    tree = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{tree}}")
    if os.path.exists(name):
        # Otherwise a change could add a file named `main`, and be compared with itself.
        if tree:
            raise NoVersion(f"`{name}` is both a file and a git revision. Write `./{name}`, or the commit's id.")
        return Version(Source.read(os.path.join(name, file) if os.path.isdir(name) else name))
    if not tree:
        fix = "Check the spelling; a shallow clone may need `git fetch` first."
        raise NoVersion(f"`{name}` is neither a file nor a revision of a git repository at {folder}. {fix}")
    prefix = tree.strip() + b":" + (git(folder, "rev-parse", "--show-prefix") or b"").rstrip(b"\n")
    policy, lock = (_blob(folder, prefix + os.fsencode(each), f"{name}:{each}") for each in (file, LOCK_NAME))
    if policy is None and needed:
        raise NoVersion(f"`{name}` has no {shown_path(path)}. If the policy is elsewhere, name it with --policy.")
    return Version(Source(path, NOTHING if policy is None else policy, lock), name)


def _blob(folder: str, spec: bytes, shown: str) -> bytes | None:
    head, _, body = (git(folder, "cat-file", "--batch", "--follow-symlinks", input=spec + b"\n") or b"").partition(
        b"\n"
    )
    if head.endswith(b" missing"):
        return None
    if head.split()[1:2] != [b"blob"]:
        raise NoVersion(f"`{shown}` cannot be read from git: it is not a file inside the repository.")
    return body[:-1]
