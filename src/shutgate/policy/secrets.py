"""References to secrets. The policy holds only the name; the value is read when it is needed."""

import os

from msgspec import Struct

from shutgate.policy.secret_commands import CommandFailed, SecretCommand


class SecretMissing(LookupError):
    """The secret is unset, empty or unreadable. An agent may be told the message, and only an operator the cause."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause or message


class Secret(Struct, frozen=True):
    reference: str  # `env:NAME` or `file:PATH` as written, or `command:` and the command line
    path: str | None = None  # absolute, for `file:`
    command: SecretCommand | None = None

    def read(self) -> str:
        """This may run the secret's command and wait for it, so on an event loop use `aread`."""
        if self.command:
            try:
                return self.command.start().result().value(self.command.field)
            except CommandFailed as error:
                raise self.missing(str(error)) from None
        if self.path is None:
            value = os.environ.get(self.reference.removeprefix("env:"), "")
        else:
            try:
                with open(self.path, encoding="utf-8-sig") as file:
                    value = file.read()
            except (OSError, ValueError) as error:
                raise self.missing(f"cannot be read ({type(error).__name__})") from None
        if not value.strip():
            raise self.missing("is unset or empty")
        return value.strip()

    async def aread(self) -> str:
        if self.command is None:
            return self.read()
        import asyncio

        running = self.command.start()
        output = running.result() if running.done() else await asyncio.wrap_future(running)
        try:
            return output.value(self.command.field)
        except CommandFailed as error:
            raise self.missing(str(error)) from None

    def check(self) -> None:
        """Raises SecretMissing if the secret is known to be missing. No command is run."""
        if self.command is None:
            self.read()
        elif not self.command.is_installed():
            raise self.missing("names a program that is not installed")

    def missing(self, problem: str) -> SecretMissing:
        """The error to raise. `problem` completes a sentence that starts with the reference.

        A command's arguments may hold a credential, or show how to get one, so the message leaves the command out.
        """
        cause = f"{self.reference} {problem}"
        if self.command is None:
            return SecretMissing(cause)
        self.command.warn(problem)
        return SecretMissing("its command failed, and the operator can see why in the gate's warnings", cause)

    def rejected(self) -> None:
        """Notes that the other side has turned the value down, so that its command is run again."""
        if self.command:
            self.command.expire()
