"""Reads a provider's key, its further headers and its proxy, and keeps their secrets out of what it answers."""

import re
from collections.abc import Mapping

from msgspec import Struct

from shutgate.llm import errors
from shutgate.policy.model import Provider
from shutgate.policy.secrets import Secret

_is_header_safe = re.compile(r"[ -~]+").fullmatch


class ProviderCredentials(Struct, frozen=True, gc=False):
    key: str | None
    headers: dict[str, str]
    proxy_url: str | None
    secret_values: tuple[str, ...]

    def __repr__(self) -> str:
        return "<ProviderCredentials>"

    def redact(self, data: bytes, is_answer: bool = False) -> bytes:
        for value in self.secret_values:
            data = errors.without_key(data, value, is_answer)
        return data

    def appear_in(self, text: str) -> bool:
        return any(value in text for value in self.secret_values)


def read_credentials(provider: Provider) -> ProviderCredentials:
    """This may run commands and wait for them. Raises SecretMissing."""
    return _credentials(provider, {secret: secret.read() for secret in provider.secrets()})


async def aread_credentials(provider: Provider) -> ProviderCredentials:
    """Raises SecretMissing."""
    return _credentials(provider, {secret: await secret.aread() for secret in provider.secrets()})


def _credentials(provider: Provider, values: Mapping[Secret, str]) -> ProviderCredentials:
    for secret, value in values.items():
        if not _is_header_safe(value):
            raise secret.missing("is not one line of ASCII")

    def filled(setting: str | Secret) -> str:
        return values[setting] if isinstance(setting, Secret) else setting

    return ProviderCredentials(
        values[provider.secret] if provider.secret else None,
        {name.lower(): filled(value) for name, value in provider.headers.items()},
        filled(provider.proxy) if provider.proxy else None,
        tuple(value.removeprefix("Bearer ") for value in values.values()),
    )
