"""Warns of a store that git could destroy, and of one that is not used."""

import os
from collections.abc import Iterator

from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.location import TOP
from shutgate.policy.source import STORE_NAME, shown_path
from shutgate.review.check.remarks import Remark
from shutgate.store import Store
from shutgate.store.location import has_database, is_in_work_tree, is_kept_out_of_tree


def misplaced_store(policy: CompiledPolicy, store: Store) -> Iterator[Remark]:
    folder, beside = store.database.folder, os.path.join(policy.folder, STORE_NAME)
    if folder is None:
        return
    if is_in_work_tree(folder):
        problem = (
            f"The store at {shown_path(folder)} is in a git work tree, where a checkout or `git clean` can destroy it."
        )
        yield Remark(TOP, problem, "Move it with `shutgate migrate --out-of-tree`.")
    elif has_database(beside) and is_kept_out_of_tree(policy.source.path, folder):
        problem = f"The store at {shown_path(beside)} is not used, because this policy has one at {folder}."
        yield Remark(TOP, problem, "Delete it. If you need its log, read that first with --store.")
