"""What every command shares: its options, its way to the policy and the store, and how it fails."""

import functools
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NoReturn

import click

from shutgate.admin.permissions import Action, NotPermitted, Permissions
from shutgate.cli.output import complain, emit
from shutgate.policy import secret_commands
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.errors import PolicyError
from shutgate.policy.source import POLICY_NAME, Source
from shutgate.store.errors import NoStore, StoreError
from shutgate.store.location import store_location
from shutgate.text import parse_moment

if TYPE_CHECKING:
    from shutgate.admin.actions import Admin
    from shutgate.gate.acceptance import AcceptedPolicy
    from shutgate.review.acceptance import Acceptance
    from shutgate.store import Store

FINDING, BAD_USAGE, DENIED, APPROVAL_REQUIRED = 1, 2, 3, 4
EXIT_CODES = {"allow": 0, "deny": DENIED, "approval_required": APPROVAL_REQUIRED}


class Failure(Exception):
    """Ends a command with a message that says what to do next."""

    def __init__(self, message: str, code: int = BAD_USAGE) -> None:
        super().__init__(message)
        self.code = code


def operator_token() -> str | None:
    return os.environ.get("SHUTGATE_OPERATOR_TOKEN")


class Invocation:
    permissions: Permissions  # those of whoever runs the command, once it has opened the store

    def __init__(self, policy_path: str | None, store: str | None, as_json: bool) -> None:
        self.policy_path = policy_path or POLICY_NAME
        self._policy_named = bool(policy_path)
        self.given_store = store
        self._store_named = bool(store or os.environ.get("SHUTGATE_STORE"))
        self.json = as_json

    @property
    def store_location(self) -> str:
        return store_location(self.policy_path, self.given_store)

    def policy(self) -> CompiledPolicy:
        return CompiledPolicy(Source.read(self.policy_path), store=self.given_store)

    def acceptance(self) -> "Acceptance | None":
        """None where the policy is in no git work tree, and so is followed as it is."""
        from shutgate.review.acceptance import Acceptance

        return Acceptance.of(self.policy_path, os.environ.get("SHUTGATE_STATE"))

    def accepted_policy(self, policy: CompiledPolicy) -> "AcceptedPolicy | None":
        """What was last accepted, if the policy permits more. Nothing is recorded."""
        acceptance = self.acceptance()
        accepted = acceptance.review(policy, record=False) if acceptance else None
        return accepted if accepted and accepted.growth else None

    def waiting_growth(self, policy: CompiledPolicy) -> tuple[str, ...]:
        accepted = self.accepted_policy(policy)
        return accepted.growth if accepted else ()

    def accepted_part(self, policy: CompiledPolicy) -> CompiledPolicy:
        """The policy, without the servers, credentials and webhooks that wait to be accepted."""
        acceptance = self.acceptance()
        return acceptance.accepted_part(policy) if acceptance else policy

    @property
    def actor(self) -> str:
        """Who to record: the operator whose token was given, or else the OS user."""
        from shutgate.admin.actions import account_name

        return self.permissions.person or self.permissions.name or account_name()

    def store(self, action: Action = "read_all", create: bool = False) -> "Store":
        """Opens the store, if whoever runs the command may do that. Raises NotPermitted."""
        from shutgate.admin.actions import Admin

        with ExitStack() as on_failure:
            store = on_failure.enter_context(self._open_store(create))
            self._authorize(Admin(store, self._policy_for(store)), action)
            on_failure.pop_all()
        return store

    def authorize(self, action: Action) -> None:
        """For a command that opens the store in a way of its own."""
        from shutgate.admin.actions import Admin
        from shutgate.store import Store

        self._open_store().close()  # This refuses a store that has been replaced.
        with Store(self.store_location, create=False, moving=True) as store:
            self._authorize(Admin(store, self._policy_for(store)), action)

    def _authorize(self, admin: "Admin", action: Action) -> None:
        self.permissions = admin.governing().permissions(operator_token())
        self.permissions.require(action)

    def _policy_for(self, store: "Store", accepting: bool = False) -> CompiledPolicy | None:
        """The library and `serve` follow the file. If neither has put it in force, only what is accepted counts.

        The operators who may accept an edit are those from before it, since it may have changed every one of them.
        """
        from shutgate.audit import snapshots

        policy = self._policy_if_valid()
        if policy and snapshots.latest(store).policy != policy.digest:
            accepted = self.accepted_policy(policy) if accepting else None
            before = CompiledPolicy(accepted.source) if accepted else None
            return before if before and before.rules.operators else self.accepted_part(policy)
        return policy

    def _policy_if_valid(self) -> CompiledPolicy | None:
        try:
            return self.policy()
        except PolicyError:
            return None

    def _open_store(self, create: bool = False) -> "Store":
        from shutgate.store import Store
        from shutgate.store.creation import reserved_location
        from shutgate.store.replacement import open_unless_replaced

        if create:
            with reserved_location(self.policy_path, self.given_store, self.state_folder()) as location:
                return open_unless_replaced(location, self.policy_path, self.given_store)
        if self._store_named:  # Whoever names a store may look into it, whichever it is.
            return Store(self.store_location, create=False)
        return open_unless_replaced(self.store_location, self.policy_path, self.given_store, create=False)

    def location_for_gate(self) -> str:
        """Where the store is, or else where the policy's first gate would make it."""
        return store_location(self.policy_path, self.given_store, self.state_folder())

    def state_folder(self) -> str | None:
        """The folder for a new store, if `mcp` or `hook` may be the policy's gate, since they would make it there."""
        acceptance = self.acceptance()
        return acceptance.state_folder() if acceptance and acceptance.accepted_policy() else None

    def store_if_any(self, can_do_without: bool = True) -> "AbstractContextManager[Store | None]":
        """Without `can_do_without`, a store that is there and may not be read raises NotPermitted."""
        try:
            return self.store()
        except NoStore:
            return nullcontext()
        except NotPermitted as error:
            if not can_do_without:
                raise
            complain(f"The store is left out. {error}")
            return nullcontext()

    @contextmanager
    def store_so_far(self, action: Action = "read_all") -> Iterator["Store"]:
        from shutgate.admin.actions import Admin

        with self._open_store_so_far() as store:
            self._authorize(Admin(store, self._policy_for(store)), action)
            yield store

    @contextmanager
    def _open_store_so_far(self) -> Iterator["Store"]:
        """For looking. Before a policy's first gate has started there is nothing to see, which is no error. No store
        is left behind, since a later `block` would then succeed on one that no gate uses."""
        from tempfile import TemporaryDirectory

        from shutgate.store import Store

        with ExitStack() as stack:
            try:
                store = self._open_store()
            except NoStore:
                if self._store_named or not os.path.exists(self.policy_path):
                    raise
                store = Store(stack.enter_context(TemporaryDirectory()))
                store.location = self.store_location
                complain(
                    f"There is no store at {store.location} yet. If a gate is running, name its store with --store."
                )
            yield stack.enter_context(store)

    @contextmanager
    def admin(
        self, action: Action = "read_all", create: bool = False, looking: bool = False, accepting: bool = False
    ) -> Iterator["Admin"]:
        """For commands that must work whatever state the policy is in. Alerts that they raise are sent at the end."""
        from shutgate.admin.actions import Admin
        from shutgate.alerts.sender import WebhookSender

        with self._open_store_so_far() if looking else self._open_store(create) as store:
            policy = self._policy_for(store, accepting)
            admin = Admin(store, policy)
            if policy and not self._policy_named and self._store_named:
                # The working folder may hold another project's policy, which must not say who the operators are.
                stored = Admin(store, None)
                admin = stored if stored.policy and stored.policy.source.path != policy.source.path else admin
            self._authorize(admin, action)
            yield admin
            sys.stdout.flush()
            WebhookSender(store).flush(admin.policy.rules.alerts.webhooks if admin.policy else ())

    def fail(self, message: str, code: int, **fields: Any) -> NoReturn:
        if self.json:
            emit({"ok": False, "error": message, **fields})
        for line in message.splitlines():
            complain(line)
        sys.exit(code)


def command(function: Callable[..., int | None]) -> click.Command:
    """Makes a command of a function that takes an Invocation and its own options, and may return an exit code."""

    @functools.wraps(function)
    def invoke(policy_path: str | None, store: str | None, as_json: bool, **options: Any) -> None:
        invocation = Invocation(policy_path, store, as_json)
        # A command says in its own output what it has done; one that serves calls `show_warnings`.
        logging.getLogger("shutgate").addHandler(logging.NullHandler())
        try:
            with _showing_secret_failures():
                code = function(invocation, **options)
            sys.stdout.flush()
        except PolicyError as error:
            invocation.fail(str(error), BAD_USAGE, problems=error.problems)
        except (Failure, StoreError) as error:
            invocation.fail(str(error), error.code if isinstance(error, Failure) else BAD_USAGE)
        except NotPermitted as error:
            invocation.fail(str(error), FINDING)
        except UnicodeEncodeError:
            invocation.fail("An argument or the terminal is not UTF-8. Set LANG to a UTF-8 locale.", BAD_USAGE)
        except BrokenPipeError:  # as in `shutgate log | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            code = 128 + signal.SIGPIPE  # not 0: the verdict that was cut off may have been a bad one
        except OSError as error:
            complain(f"{error.filename or 'Input or output failed'}: {error.strerror or type(error).__name__}.")
            code = BAD_USAGE
        sys.exit(code or 0)

    made = click.command()(invoke)
    made.params += [
        click.Option(
            ["--policy", "policy_path"],
            envvar="SHUTGATE_POLICY",
            metavar="FILE",
            help=f"The policy. Default: SHUTGATE_POLICY, or ./{POLICY_NAME}.",
        ),
        click.Option(
            ["--store"],
            metavar="FOLDER|URL",
            help="The store. Default: SHUTGATE_STORE, or the policy's own.",
        ),
        click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, for scripts."),
    ]
    return made


def show_warnings() -> None:
    """Sends the gate's alerts and warnings to standard error."""
    logging.getLogger("shutgate").addHandler(_warning_handler())


@contextmanager
def _showing_secret_failures() -> Iterator[None]:
    """An error does not say why a secret's command failed, since agents see errors too. This prints the cause."""
    logger, handler = logging.getLogger(secret_commands.LOGGER_NAME), _warning_handler()
    logger.addHandler(handler)
    logger.propagate = False  # A command that shows every warning would print these twice.
    try:
        yield
    finally:
        logger.propagate = True
        logger.removeHandler(handler)


def _warning_handler() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("shutgate: %(message)s"))
    return handler


def caller_options(function: Callable[..., Any]) -> Callable[..., Any]:
    function = click.option("--tenant", help="The tenant that the agent acts for.")(function)
    return click.option("--agent", help="The calling agent.")(function)


def moment(text: str) -> float:
    return parse_moment(text, time.time())
