"""The store in a PostgreSQL database, which any number of machines can share."""

import time

from shutgate.store.database import Connection
from shutgate.store.errors import StoreError
from shutgate.store.postgres import address
from shutgate.store.postgres.connection import PostgresConnection
from shutgate.store.postgres.server import Server
from shutgate.store.postgres.session import Lost, Session

_CONNECT_SECONDS = 2
_WRITE_SECONDS = 4.0
_READ_SECONDS = 10.0
_SLOW_SECONDS = 0.5
_DEFAULTS = {
    "connect_timeout": _CONNECT_SECONDS,
    "target_session_attrs": "read-write",
    "fallback_application_name": "shutgate",
}
_SCHEMA = """SELECT 1 FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = 'shutgate' AND c.relname = 'state'"""


class Postgres:
    types = {  # noqa: RUF012
        "serial": "BIGSERIAL PRIMARY KEY",
        "bytes": "BYTEA",
        "clustered": "",
        "namespace": "CREATE SCHEMA IF NOT EXISTS shutgate",
        "chain_index": "CREATE INDEX records_by_chain ON records (chain, seq)",
    }
    folder: str | None = None
    writers = 6
    most_at_once = 32  # a transaction keeps its locks over all its round trips

    def __init__(self, url: str) -> None:
        settings, self.location = address.parse(url)
        self._settings = {**_DEFAULTS, **settings, "client_encoding": "UTF8"}
        self._server = Server(self.location)
        self.now = self._server.now
        self._refusal, self._refuse_until = "", 0.0

    def connect(self, writing: bool) -> PostgresConnection:
        """While the server is silent, one caller at a time waits for it, and the others are refused at once."""
        started = time.monotonic()
        if started < self._refuse_until:
            raise StoreError(self._refusal)
        if self._refuse_until:
            self._refuse_until = started + _CONNECT_SECONDS
        try:
            session = Session(self._settings, _WRITE_SECONDS if writing else _READ_SECONDS)
        except Lost as error:
            self._refusal = f"The store at {self.location} cannot be reached: {error}. Check its URL and its server."
            slow = time.monotonic() > started + _SLOW_SECONDS
            self._refuse_until = time.monotonic() + _SLOW_SECONDS if slow else 0.0
            raise StoreError(self._refusal) from None
        self._refuse_until = 0.0
        try:
            return PostgresConnection(session, self._server)
        except BaseException:
            session.close()
            raise

    def has_schema(self, connection: Connection) -> bool:
        return bool(connection.rows(_SCHEMA))
