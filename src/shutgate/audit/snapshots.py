"""Each distinct policy, kept once, so that any record's policy can be read back."""

import os

import msgspec
from msgspec import Struct

from shutgate.audit.records import PolicyVersion, note
from shutgate.git import find_work_tree, git
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.source import Source, lock_path
from shutgate.store import Store, Transaction, facts

_LATEST = "policy"


class Snapshot(Struct, frozen=True):
    digest: str
    source: Source
    variables: dict[str, str]  # what `${VAR}` stood for in model ids

    def policy(self) -> CompiledPolicy:
        return CompiledPolicy(self.source, environ=self.variables)


def version_of(policy: CompiledPolicy) -> PolicyVersion:
    return PolicyVersion(policy.digest, os.environ.get("SHUTGATE_COMMIT") or _commit(policy.source))


def keep(tx: Transaction, policy: CompiledPolicy, policy_version: PolicyVersion, in_force: bool = True) -> None:
    """Stores the policy. One that a gate puts in force is recorded, unless it is the one last recorded."""
    source = policy.source
    row = (policy.digest, source.path, source.policy, source.lock, msgspec.json.encode(policy.variables).decode())
    tx.execute("INSERT INTO policies VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", row)
    current = msgspec.json.encode(policy_version).decode()
    if in_force and facts.swap(tx, _LATEST, current) != current:
        note(tx, policy_version, "policy_loaded", path=source.path)


def latest(store: Store) -> PolicyVersion:
    """Returns the policy that a gate last put in force on this store."""
    return msgspec.json.decode(facts.read(store, _LATEST) or "{}", type=PolicyVersion)


def find(store: Store, prefix: str) -> list[Snapshot]:
    sql = "SELECT digest, path, policy, lock, variables FROM policies WHERE substr(digest, 1, ?) = ? ORDER BY digest"
    return [
        Snapshot(digest, Source(path, policy, lock), msgspec.json.decode(variables))
        for digest, path, policy, lock, variables in store.read(sql, (len(prefix), prefix))
    ]


def _commit(source: Source) -> str | None:
    """Returns HEAD of the policy's repository, ending in `-dirty` when the policy or the lock differs from it."""
    if find_work_tree(os.path.realpath(source.folder)) is None:
        return None
    files = [os.path.basename(path) for path in (source.path, lock_path(source.path))]
    status = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--ignored", "-uall", "--", *files]
    printed = git(source.folder, "--literal-pathspecs", *status, timeout_seconds=1) or b""
    lines = printed.decode(errors="replace").splitlines()
    head = next((line.split()[-1] for line in lines if line.startswith("# branch.oid")), "(initial)")
    if head == "(initial)":
        return None
    return f"{head}-dirty" if any(not line.startswith("#") for line in lines) else head
