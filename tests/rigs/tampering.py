"""Edits a SQLite store behind the gate's back."""

from contextlib import closing

import apsw  # the store's own SQLite, since two copies in one process do not see each other's locks


def tamper(project, sql, *params):
    """The rows that the statement gives."""
    with closing(apsw.Connection(f"{project.store}/shutgate.db")) as database:
        database.set_busy_timeout(10_000)
        return database.execute(sql, params).fetchall()
