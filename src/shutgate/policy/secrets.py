"""References to secrets. The policy holds only the name; the value is read when it is needed."""

import os

from msgspec import Struct


class SecretMissing(LookupError):
    """The secret is unset, empty or unreadable. The message names the reference."""


class Secret(Struct, frozen=True):
    reference: str  # `env:NAME` or `file:PATH`, as written
    path: str | None = None  # absolute, for `file:`

    def read(self) -> str:
        if self.path is None:
            value = os.environ.get(self.reference.removeprefix("env:"), "")
        else:
            try:
                with open(self.path, encoding="utf-8-sig") as file:
                    value = file.read()
            except (OSError, ValueError) as error:
                raise SecretMissing(f"{self.reference} cannot be read ({type(error).__name__})") from None
        if not value.strip():
            raise SecretMissing(f"{self.reference} is unset or empty")
        return value.strip()
