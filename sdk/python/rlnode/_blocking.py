"""The blocking client."""

import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Self, Unpack

from ._batch import Batch, Check
from ._failover import Base, Call, Renewals, T, Undecided
from ._http import Pool, Response
from ._turns import Gathering
from ._types import JSON, Decision, Error, Fields, Limits, PermitLost, body_of, decision_of, duration, granted, reserve_body, settle_body, with_id


class Permit:
    """A permit that is being renewed. A thread cannot be interrupted, so long work should look at lost between its steps."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision
        self.lost = threading.Event()


def _hand_back(checks: list[Check]) -> None:
    """Have each check's own thread try it again."""
    for check in checks:
        check.result.set_exception(Undecided())


class Client(Base):
    """A client that threads may share, and that survives a fork. The checks of threads that call at once leave in batches.

    Each call takes a limit's name and a key, or a list of requests that are charged together or not at all.
    It raises Unavailable if no node can decide, and RequestError if it is wrong. Times are in seconds.
    """

    def _setup(self) -> None:
        self._pool: Pool[socket.socket] = Pool(socket.socket.close)
        self._gathering = Gathering()

    def check(self, limit: Limits, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Spend the cost if it fits now. A refusal is returned, not raised."""
        body = with_id(body_of(limit, key, fields))
        if "all" in body:
            return self._decide("check", body)
        if self._gathering.pid != os.getpid():  # The threads that were sending are not in a forked child.
            self._gathering = Gathering()
        since = time.monotonic()
        try:
            return self._gathering.decide(body, lambda checks: self._send(Batch(self, checks, _hand_back)))
        except Undecided:
            alone = Call(self, "check", body, decision_of)
            alone.deadline = since + self._timeout
        return self._run(alone)

    def peek(self, limit: str, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Answer as check would, and spend nothing."""
        return self._decide("peek", body_of(limit, key, fields))

    def wait(self, limit: Limits, key: str = "", *, timeout: float, **fields: Unpack[Fields]) -> Decision:
        """Queue until the cost fits. Raise Refused if it does not within timeout."""
        if timeout == 0:
            return granted(self.check(limit, key, **fields))
        return granted(self._decide("check", with_id(body_of(limit, key, fields)), timeout))

    def book(self, limit: Limits, key: str = "", *, within: float, **fields: Unpack[Fields]) -> Decision:
        """Take the first free slot, which is the decision's delay from now. Raise Refused if it is further off than within."""
        return granted(self._decide("check", with_id(body_of(limit, key, fields)) | {"book": duration(within)}))

    def cancel(self, booking: str) -> bool:
        """Free a booked slot, and report whether it was still ahead. After a fail-over that may be false of a slot that this call freed."""
        return self._run(Call(self, "cancel", {"booking": booking}, lambda answer: answer["cancelled"] is True))

    def reserve(
        self, limit: Limits, key: str = "", *, wait: float = 0, expires_in: float = 300, release_on_expiry: bool = False, **fields: Unpack[Fields],
    ) -> Decision:
        """Spend an estimate, for settle to correct. Raise Refused if it does not fit."""
        return granted(self._decide("reserve", reserve_body(limit, key, fields, expires_in, release_on_expiry), wait))

    def settle(self, reservation: str, cost: int | Mapping[str, int]) -> Decision:
        """Put the real cost, or one for each limit, in the place of a reservation's estimate."""
        return self._decide("settle", settle_body(reservation, cost))

    def charge(self, limit: str, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Spend the cost whether or not it fits."""
        return self._decide("charge", with_id(body_of(limit, key, fields)))

    def refund(self, limit: str, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Give the cost back."""
        return self._decide("refund", with_id(body_of(limit, key, fields)))

    def reset(self, limit: str, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Forget what the key has spent. It needs an admin's credential."""
        return self._decide("reset", body_of(limit, key, fields))

    @contextmanager
    def permit(self, limit: Limits, key: str = "", *, wait: float = 0, **fields: Unpack[Fields]) -> Iterator[Permit]:
        """Hold a concurrency limit's permit for a with block, and renew it from a thread.

        Raise Refused if none comes within wait, and PermitLost at the end of a block that did not have it throughout.
        """
        asked = time.monotonic()
        permit = Permit(self.wait(limit, key, timeout=wait, **fields))
        if not permit.decision.permit:
            yield permit
            return
        renewals, done = Renewals(self, body_of(limit, key, fields), permit.decision, asked), threading.Event()

        def keep() -> None:
            try:
                while not done.wait(renewals.due - time.monotonic()):
                    self._run(renewals.renewal())
            except Error:
                if not done.is_set():
                    permit.lost.set()

        try:
            if time.monotonic() >= renewals.due:
                self._run(renewals.confirmation())
            threading.Thread(target=keep, name="rlnode-permit", daemon=True).start()
            yield permit
            if permit.lost.is_set() or renewals.expired():
                raise PermitLost(f"the permit of {permit.decision.limit!r} could not be renewed")
        finally:
            done.set()
            with suppress(Error):  # A permit that could not be released expires.
                self._run(renewals.release())

    def close(self) -> None:
        """Close the idle connections. A later call opens another."""
        self._pool.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, batch: Batch) -> None:
        try:
            self._run(batch)
        except Exception as error:
            for half in batch.give_up(error):
                self._send(half)

    def _decide(self, name: str, body: JSON, wait: float = 0) -> Decision:
        return self._run(Call(self, name, body, decision_of, wait))

    def _run(self, call: Call[T]) -> T:
        while True:
            try:
                return call.answered(self._exchange(call, call.begin()))
            except (OSError, Undecided) as error:
                if isinstance(error, OSError):
                    self._pool.clear(call.node)
                time.sleep(call.failed(error))

    def _exchange(self, call: Call[T], request: bytes, probing: bool = False) -> Response:
        node, response = call.node, Response()
        connection = self._pool.take(node) or self._connect(call)
        try:
            connection.settimeout(call.silence())
            connection.sendall(request)
            while True:
                try:
                    if response.feed(connection.recv(65536)):
                        break
                except TimeoutError:
                    if probing:
                        raise
                    if call.needs_probe():
                        self._exchange(call, node.request("GET", "/healthz"), probing=True)
                connection.settimeout(call.silence())
        except BaseException:
            connection.close()  # This also takes a waiter out of its queue.
            raise
        self._pool.give(node, connection, response)
        return response

    def _connect(self, call: Call[T]) -> socket.socket:
        node = call.node
        connection = socket.create_connection((node.host, node.port), call.silence())
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return node.tls.wrap_socket(connection, server_hostname=node.host) if node.tls else connection
