"""Approvals as JSON, for applications that show and answer them in their own screens."""

import asyncio
from itertools import islice
from typing import Any, Literal
from urllib.parse import parse_qsl

import msgspec
from msgspec import Struct

from shutgate.admin.actions import Admin
from shutgate.admin.inbox import NoSuchApproval, NotTheirsToAnswer, describe_approval
from shutgate.admin.permissions import Permissions
from shutgate.policy.values import Json, encode_json
from shutgate.server.endpoint import Endpoint
from shutgate.server.request import JSON, Rejection, Request
from shutgate.state import approvals
from shutgate.state.approvals import ApprovalError, ApprovalFilter
from shutgate.state.approvers import Approver
from shutgate.store import StoreError
from shutgate.text import listing

_LIST = "/approvals"
_PARAMETERS = ("agent", "tenant", "user", "run", "tool", "after")
_PAGE_SIZE = 100
_MAX_ANSWER_BYTES = 16 * 1024
_HEADERS = (JSON, (b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))


class AnswerBody(Struct, frozen=True, forbid_unknown_fields=True):
    answer: Literal["approve", "reject"]
    by: str | None = None  # the person whose answer a delegate passes on
    tenant: str | None = None
    note: str | None = None


class ApprovalsEndpoint(Endpoint):
    paths = (_LIST, f"{_LIST}/*")

    def takes(self, request: Request) -> bool:
        """The console has its page, and the forms on it, at the same paths."""
        if request.method == "POST":
            return request.headers.get(b"content-type", b"").lower().startswith(b"application/json")
        if request.path == _LIST:
            return request.headers.get(b"accept", b"").startswith(b"application/json")
        return True

    async def answer(self, request: Request) -> None:
        if request.path == _LIST:
            request.expect("GET")
        else:
            request.expect("GET", "POST")
        operator, permissions = await self.worker.sign_in.operator(request, "see_approvals")
        given = _as_answer(await request.json(_MAX_ANSWER_BYTES)) if request.method == "POST" else None
        try:
            reply = await asyncio.to_thread(lambda: encode_json(self._reply(request, operator, permissions, given)))
        except NoSuchApproval as error:
            raise Rejection(404, "not_found", str(error)) from None
        except NotTheirsToAnswer as error:
            raise Rejection(403, "not_permitted", str(error)) from None
        except ApprovalError as error:
            raise Rejection(409, "not_taken", str(error)) from None
        except StoreError as error:
            self.worker.decision_point.unavailable(error)
            raise Rejection(503, "store_unavailable", "The store cannot be used. Ask again where it stands.") from None
        await request.respond(200, reply, _HEADERS)

    def _reply(
        self, request: Request, by: Approver, permissions: Permissions, given: AnswerBody | None
    ) -> dict[str, Any]:
        admin = Admin.of(self.worker.decision_point)
        if request.path == _LIST:
            return _list_waiting(admin, permissions, _query(request, _PARAMETERS))
        inbox, approval_id = admin.inbox(permissions), request.path.removeprefix(f"{_LIST}/")
        if given is None:
            return describe_approval(inbox.get(approval_id, _query(request, ("tenant",)).get("tenant")))
        _query(request, ())
        inbox.get(approval_id, given.tenant, arguments=False)
        if given.by is not None:
            by = inbox.on_behalf(approval_id, given.by, given.tenant, by)
        return describe_approval(inbox.answer(approval_id, by, given.answer == "approve", given.note))


def _list_waiting(admin: Admin, permissions: Permissions, query: dict[str, str]) -> dict[str, Any]:
    wanted = ApprovalFilter(
        tenants=frozenset([query["tenant"]]) if "tenant" in query else None,
        agent=query.get("agent"),
        user=query.get("user"),
        run_id=query.get("run"),
        tool=query.get("tool"),
    )
    waiting = approvals.each_pending(admin.store, permissions.narrow_filter(wanted), query.get("after"))
    page = list(islice(waiting, _PAGE_SIZE))
    more = next(waiting, None) is not None
    return {"approvals": [describe_approval(each) for each in page], "next": page[-1].id if more else None}


def _query(request: Request, known: tuple[str, ...]) -> dict[str, str]:
    """A misspelt or empty filter is refused, since ignoring it would show one user another's requests."""
    pairs = parse_qsl(request.exchange.query.decode(errors="replace"), keep_blank_values=True)
    query = dict(pairs)
    if len(query) < len(pairs) or not query.keys() <= set(known):
        takes = f"{listing(known, 'and')}, each at most once" if known else "no parameters"
        raise Rejection(400, "invalid_request", f"This request takes {takes}.")
    for name, value in pairs:
        if not value or not value.isprintable():
            raise Rejection(400, "invalid_request", f"`{name}` must be printable text that is not empty.")
    return query


def _as_answer(body: Json) -> AnswerBody:
    try:
        return msgspec.convert(body, AnswerBody)
    except msgspec.ValidationError as error:
        raise Rejection(400, "invalid_request", f'The body is not like {{"answer": "approve"}}: {error}.') from None
