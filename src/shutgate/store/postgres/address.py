"""A PostgreSQL URL, and the part of it that is safe to show."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from shutgate.store.errors import StoreError

_FORM = "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, percent-encoding any @ : / ? or % inside a part."


def parse(url: str) -> tuple[dict[str, Any], str]:
    """The connection's settings, and its location without secrets. No error quotes any part of the URL."""
    try:
        settings: dict[str, Any] = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        settings = {"port": "unreadable"}
    # A password with a bare `@` or `/` is read as part of the host, the port or the database, which errors do show.
    one_login = re.fullmatch(r"(?:[^@/]*@)?[^@]*", url.partition("://")[2])
    if not one_login or not re.fullmatch(r"[0-9,]*", settings.get("port", "")):
        raise StoreError(f"The store's URL cannot be read. {_FORM}")
    user, host, port, name = (settings.get(part, "") for part in ("user", "host", "port", "dbname"))
    return settings, f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"
