"""Which node a call goes to, and when it is sent again. Nothing here does I/O, so both clients share it."""

import json
import random
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ._http import Node, Response
from ._types import JSON, Decision, OwnID, PermitLost, RequestError, Unavailable, decision_of, duration

T = TypeVar("T")

RETURN_HOME_SECONDS = 60
MAX_TIMEOUT_SECONDS = 30  # This keeps every resend well within the minute for which its request ID is remembered.

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Undecided(Exception):
    """A node could not decide the call, and another may do better."""


class DroppedID(Undecided):
    """A node may have lacked room only for the call's ID, so the call goes to it again with none."""


class Base:
    """The settings of a client, and the node that it uses."""

    def __init__(
        self, urls: str | Sequence[str], *, token: str = "", ca_file: str | None = None, tls: ssl.SSLContext | None = None,
        plaintext: bool = False, timeout: float = 5.0, attempt_timeout: float = 2.0,
    ) -> None:
        """Make a client, which connects at its first call.

        urls lists the nodes, or is one string with commas. https trusts ca_file, or else the system's authorities;
        tls takes the place of both, for a client certificate. plaintext lets a token leave this machine over http.
        timeout bounds a call with all its tries, on top of any wait.
        attempt_timeout is how long one node may be silent, and should be over the nodes' --failover-wait.
        """
        urls = [url.strip() for url in (urls.split(",") if isinstance(urls, str) else urls)]
        token = token.strip()
        if not urls:
            raise ValueError("urls must name at least one node")
        if not (token.isascii() and token.isprintable()):
            raise ValueError("token must be one line of ASCII")
        if not (0 < timeout <= MAX_TIMEOUT_SECONDS and attempt_timeout > 0):
            raise ValueError(f"timeouts must be above 0, and timeout at most {MAX_TIMEOUT_SECONDS} seconds")
        if tls and ca_file:
            raise ValueError("give one of tls and ca_file")
        if any(url.lower().startswith("https:") for url in urls):
            tls = tls or ssl.create_default_context(cafile=ca_file)
        elif tls or ca_file:
            raise ValueError("tls and ca_file need https addresses")
        self._nodes = [Node(url, token, tls, plaintext) for url in urls]
        self._timeout, self._attempt_timeout = timeout, attempt_timeout
        # Each client has a home, so that a fleet spreads over the nodes, and does again after a rolling restart.
        self._home = self._current = random.SystemRandom().choice(self._nodes)
        self._return_at = 0.0
        self._setup()

    def _setup(self) -> None:
        """Make the state of a subclass."""

    def _pick(self, now: float) -> Node:
        return self._current if now < self._return_at else self._home

    def _avoid(self, node: Node, now: float, silent: bool) -> None:
        if node is self._pick(now):  # Otherwise another call has moved on already.
            self._current = self._nodes[(self._nodes.index(node) + 1) % len(self._nodes)]
            self._return_at = now + RETURN_HOME_SECONDS
            if silent and node is self._home:  # Each return to a node that is still silent would stall calls.
                self._home = self._current


def outlives_doubt(body: JSON) -> bool:
    """Note that a try of body may yet be charged, and report whether it can be sent again. Its ID must then stay, to tell the two for one."""
    if isinstance(body.get("id"), OwnID) and body["id"]:
        body["id"] = str(body["id"])
    return not isinstance(body.get("id"), OwnID)


def error_in(answer: JSON, body: JSON, status: int = 400) -> Exception | None:
    """Return what stands in the place of a decision in the answer to body, if anything does. For a DroppedID, take the ID off body."""
    reason = None if answer.get("allowed") else answer.get("reason")
    if reason == "out_of_memory" and isinstance(body.get("id"), OwnID) and body["id"]:
        body["id"] = OwnID()
        return DroppedID()
    if reason == "unavailable" and outlives_doubt(body):  # A node that dies now leaves its try charged, and only an ID would show that.
        return Undecided(answer.get("error", reason))
    if reason in ("unavailable", "out_of_memory"):
        return Unavailable(answer.get("error", reason))
    if "error" not in answer:
        return None
    return PermitLost(answer["error"]) if status == 409 else RequestError(answer["error"], status)


class Call(Generic[T]):
    """One call through all its tries. read turns a node's answer into the result."""

    def __init__(self, client: Base, name: str, body: JSON, read: Callable[[JSON], T], wait: float = 0) -> None:
        if wait:
            duration(wait)
        self.client, self.name, self.body, self.read = client, name, body, read
        self.wait_until = time.monotonic() + wait
        self.deadline = self.wait_until + client._timeout
        self.patience = client._attempt_timeout
        self.tries, self.probed = 0, False

    def begin(self) -> bytes:
        """Choose the node for the next try, and return what to send it."""
        now, body, self.probed = time.monotonic(), self.body, False
        self.node = self.client._pick(now)
        self.answer_by = min(max(now, self.wait_until) + self.patience, self.deadline)
        if now >= self.deadline:
            raise Unavailable("the time ran out before a node could be asked")
        if now < self.wait_until:
            body = body | {"wait": duration(self.wait_until - now)}
        try:
            return self.node.request("POST", "/v1/" + self.name, _encode(body))
        except (TypeError, ValueError) as error:
            raise RequestError(str(error)) from None

    def silence(self) -> float:
        """Return for how long to listen before asking whether the node is alive, or raise if the try is over."""
        left = self.answer_by - time.monotonic()
        if left <= 0:
            raise TimeoutError("timed out")
        return min(left, self.patience)

    def needs_probe(self) -> bool:
        """Report whether to probe a silent node, since a waiter cannot tell a frozen one from a long queue."""
        self.silence()
        due = time.monotonic() - self.node.heard >= self.patience
        self.probed |= due
        return due

    def answered(self, response: Response) -> T:
        try:
            answer = json.loads(response.body.decode())
            error = error_in(answer, self.body, response.status)
            if not error and (response.status == 200 or response.status == 429 and answer["allowed"] is False):
                return self.read(answer)
        except (ValueError, LookupError, TypeError, AttributeError):
            error = None
        if isinstance(error, Undecided | Unavailable) or error and response.status < 500 and response.status != 408:
            raise error
        raise ConnectionError(f"status {response.status} with no decision: {response.body[:100]!r}")

    def failed(self, error: Exception) -> float:
        """Return the pause before the next try, or raise if there is to be none."""
        if isinstance(error, DroppedID):
            return 0
        now = time.monotonic()
        self.client._avoid(self.node, now, isinstance(error, TimeoutError))
        self.tries += 1
        rounds, rest = divmod(self.tries, len(self.client._nodes))
        pause = 0 if rest else min(0.025 * rounds, 0.25) * random.uniform(1, 2)
        failure = Unavailable(f"no node could decide; the last, {self.node.url}, gave: {str(error) or 'timed out'}")
        unsent = isinstance(error, ConnectionRefusedError) and not self.probed  # A probe's refusal comes after the call was sent.
        once = self.name == "reset"  # It has no request ID, and a second would forget what was spent after the first.
        safe = unsent or not once and (isinstance(error, Undecided) or self.may_repeat(failure))
        if not safe or now + pause >= self.deadline:
            raise failure from error
        return pause

    def may_repeat(self, failure: Unavailable) -> bool:
        """Report whether to go on after a try of unknown fate."""
        return outlives_doubt(self.body)


class Renewals:
    """The timing of one permit. It is renewed after a third of its life, and given up with a tenth left."""

    def __init__(self, client: Base, body: JSON, decision: Decision, asked: float) -> None:
        self.client, self.body = client, body | {"permit": decision.permit}
        self.extend(decision, asked)  # The answer may have lain unread for any part of the time since.

    def extend(self, decision: Decision, since: float) -> None:
        if not decision.allowed:
            raise PermitLost(f"the permit of {decision.limit!r} was not renewed")
        self.life, self.due, self.safe_until = decision.permit_for, since + decision.permit_for / 3, since + decision.permit_for * 0.9

    def confirmation(self) -> Call[None]:
        """Return a renewal for a permit that is due before work has begun, which may take a call's whole time."""
        asked = time.monotonic()

        def read(answer: JSON) -> None:
            self.extend(decision_of(answer), asked)
            if self.expired():
                raise PermitLost("the permit had expired before its renewal was read")
        return Call(self.client, "renew", self.body, read)

    def renewal(self) -> Call[None]:
        call = self.confirmation()
        call.deadline, call.patience = self.safe_until, min(call.patience, self.life / 4)
        return call

    def release(self) -> Call[None]:
        return Call(self.client, "release", self.body, lambda _: None)

    def expired(self) -> bool:
        return time.monotonic() >= self.safe_until
