"""Requests, decisions and errors, and their spelling in the HTTP API."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

JSON = dict[str, Any]


class Fields(TypedDict, total=False):
    """The optional fields of a call, as in the HTTP API."""

    cost: int
    tier: str
    class_: str
    priority: int
    fair_key: str
    rule: str | Mapping[str, object]
    anchor: str
    id: str  # The client makes one up if it is absent, and sends none if it is empty.


class _Named(TypedDict):
    limit: str


class Request(_Named, Fields, total=False):
    """One of several limits that are charged together or not at all."""

    key: str


Limits = str | Sequence[Request]


@dataclass(slots=True)
class Decision:
    """The cluster's answer. It is true if the call was allowed. Times are in seconds."""

    allowed: bool
    reason: str  # This is over_limit, queue_full, paused or never, or empty.
    limit: str
    capacity: int
    remaining: int
    retry_after: float
    reset_after: float
    shadow: bool  # The limit never refuses.
    shadowed: bool  # A shadow limit would have refused, for the reason given.
    degraded: bool  # The limit's on_unavailable answered, not the cluster.
    estimated: bool
    repeated: bool
    used: int | None  # Only a peek has it.
    permit: str
    permit_for: float
    reservation: str
    booking: str
    delay: float  # This is the time until a booked slot.

    def __bool__(self) -> bool:
        return self.allowed


class Error(Exception):
    """The base of this package's exceptions."""


class Refused(Error):
    """The limit said no to a wait, a booking, a permit or a reservation."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"refused by the limit {self.decision.limit!r}: {self.decision.reason}"


class Unavailable(Error):
    """No node could decide in time. This is neither a refusal nor permission."""


class RequestError(Error):
    """The call or its credential is wrong, so sending it again would not help. status is the HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class PermitLost(Error):
    """A permit could not be renewed in time, so someone else may have it."""


def decision_of(answer: JSON) -> Decision:
    get = answer.get
    return Decision(
        answer["allowed"] is True, get("reason", ""), answer["limit"], answer["capacity"], answer["remaining"],
        answer["retry_after_ms"] / 1000, answer["reset_after_ms"] / 1000,
        get("shadow", False), get("shadowed", False), get("degraded", False), get("estimated", False), get("repeated", False), get("used"),
        get("permit", ""), get("permit_for_ms", 0) / 1000, get("reservation", ""), get("booking", ""), get("delay_ms", 0) / 1000,
    )


def granted(decision: Decision) -> Decision:
    if not decision.allowed:
        raise Refused(decision)
    return decision


def duration(seconds: float) -> str:
    if not 0 <= seconds < math.inf:
        raise RequestError(f"a time must be a finite number of seconds from 0, not {seconds}")
    return f"{math.ceil(seconds * 1000)}ms"


def _spelled(fields: Mapping[str, object]) -> JSON:
    body = dict(fields)
    if "class_" in body:
        body["class"] = body.pop("class_")
    return body


def body_of(limit: Limits, key: str, fields: Fields) -> JSON:
    body = _spelled(fields)
    if isinstance(limit, str):
        body["limit"] = limit
    else:
        body["all"] = [_spelled(request) for request in limit]
    body["key"] = key
    return body


class OwnID(str):
    """A request ID that the client made, and that no try of unknown fate has carried. It is empty once it has been dropped."""


def with_id(body: JSON) -> JSON:
    """Give body a request ID unless it has one, so that any node may be sent it again.

    The prefix has it remembered for a minute and not ten, which is enough for a fail-over and spares the cluster's memory.
    IDs are random and not counted, because a forked process would repeat its parent's, and a repeat is free.
    """
    if body.get("id") is None and not any(request.get("id") for request in body.get("all", ())):
        body["id"] = OwnID("~1m:" + os.urandom(12).hex())
    return body


def reserve_body(limit: Limits, key: str, fields: Fields, expires_in: float, release_on_expiry: bool) -> JSON:
    return with_id(body_of(limit, key, fields)) | {"for": duration(expires_in), "on_expiry": "release" if release_on_expiry else "charge"}


def settle_body(reservation: str, cost: int | Mapping[str, int]) -> JSON:
    if isinstance(cost, Mapping):
        return {"reservation": reservation, "costs": dict(cost)}
    return {"reservation": reservation, "cost": cost}
