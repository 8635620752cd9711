"""The asyncio client."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Self, Unpack

from ._batch import MAX_BATCH, Batch, Check
from ._failover import Base, Call, Renewals, T, Undecided
from ._http import Pool, Response
from ._types import JSON, Decision, Error, Fields, Limits, PermitLost, body_of, decision_of, duration, granted, reserve_body, settle_body, with_id

MAX_BATCHES = 8  # While this many are under way, further checks gather, so a stall does not open a connection for each.


class _LoopState:
    """What a client has on one event loop, since neither a connection nor a future can move to another."""

    def __init__(self) -> None:
        self.pool: Pool[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = Pool(lambda streams: streams[1].transport.abort())
        self.gathered: list[Check] = []
        self.senders: set[asyncio.Task[None]] = set()
        self.background: set[asyncio.Task[None]] = set()


class AsyncClient(Base):
    """Client for asyncio, with the same calls. Checks that are made in one turn of the event loop leave as one batch."""

    def _setup(self) -> None:
        self._states: dict[asyncio.AbstractEventLoop, _LoopState] = {}

    async def check(self, limit: Limits, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Spend the cost if it fits now. A refusal is returned, not raised."""
        body = with_id(body_of(limit, key, fields))
        if "all" in body:
            return await self._decide("check", body)
        state, loop = self._state(), asyncio.get_running_loop()
        result: asyncio.Future[Decision] = loop.create_future()
        state.gathered.append(Check(body, result, time.monotonic()))
        if len(state.gathered) % MAX_BATCH == 1 and len(state.senders) < MAX_BATCHES:
            state.senders.add(loop.create_task(self._send_gathered(state)))
        return await result

    async def peek(self, limit: str, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Answer as check would, and spend nothing."""
        return await self._decide("peek", body_of(limit, key, fields))

    async def wait(self, limit: Limits, key: str = "", *, timeout: float, **fields: Unpack[Fields]) -> Decision:
        """Queue until the cost fits. Raise Refused if it does not within timeout. A cancelled task leaves the queue."""
        if timeout == 0:
            return granted(await self.check(limit, key, **fields))
        return granted(await self._decide("check", with_id(body_of(limit, key, fields)), timeout))

    async def book(self, limit: Limits, key: str = "", *, within: float, **fields: Unpack[Fields]) -> Decision:
        """Take the first free slot, which is the decision's delay from now. Raise Refused if it is further off than within."""
        return granted(await self._decide("check", with_id(body_of(limit, key, fields)) | {"book": duration(within)}))

    async def cancel(self, booking: str) -> bool:
        """Free a booked slot, and report whether it was still ahead. After a fail-over that may be false of a slot that this call freed."""
        return await self._run(Call(self, "cancel", {"booking": booking}, lambda answer: answer["cancelled"] is True))

    async def reserve(
        self, limit: Limits, key: str = "", *, wait: float = 0, expires_in: float = 300, release_on_expiry: bool = False, **fields: Unpack[Fields],
    ) -> Decision:
        """Spend an estimate, for settle to correct. Raise Refused if it does not fit."""
        return granted(await self._decide("reserve", reserve_body(limit, key, fields, expires_in, release_on_expiry), wait))

    async def settle(self, reservation: str, cost: int | Mapping[str, int]) -> Decision:
        """Put the real cost, or one for each limit, in the place of a reservation's estimate."""
        return await self._decide("settle", settle_body(reservation, cost))

    async def charge(self, limit: str, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Spend the cost whether or not it fits."""
        return await self._decide("charge", with_id(body_of(limit, key, fields)))

    async def refund(self, limit: str, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Give the cost back."""
        return await self._decide("refund", with_id(body_of(limit, key, fields)))

    async def reset(self, limit: str, key: str = "", **fields: Unpack[Fields]) -> Decision:
        """Forget what the key has spent. It needs an admin's credential."""
        return await self._decide("reset", body_of(limit, key, fields))

    @asynccontextmanager
    async def permit(self, limit: Limits, key: str = "", *, wait: float = 0, **fields: Unpack[Fields]) -> AsyncIterator[Decision]:
        """Hold a concurrency limit's permit for an async with block, and renew it.

        Raise Refused if none comes within wait. If it cannot be renewed, cancel the block and raise PermitLost.
        """
        asked, body = time.monotonic(), body_of(limit, key, fields)
        asking = asyncio.create_task(self.wait(limit, key, timeout=wait, **fields))

        async def give_back() -> None:
            with suppress(Error, asyncio.CancelledError):
                if (unwanted := await asking).permit:
                    await self._run(Renewals(self, body, unwanted, asked).release())

        try:
            decision = await (asking if wait else asyncio.shield(asking))  # A batch cannot be called back.
            if decision.permit and time.monotonic() >= (renewals := Renewals(self, body, decision, asked)).due:
                await self._run(renewals.confirmation())
        except asyncio.CancelledError:
            self._in_background(give_back())
            raise
        if not decision.permit:
            yield decision
            return
        block = asyncio.timeout(None)

        async def keep() -> None:
            with suppress(Error):
                while True:
                    await asyncio.sleep(renewals.due - time.monotonic())
                    await self._run(renewals.renewal())
            block.reschedule(0)

        keeper = asyncio.create_task(keep())
        try:
            async with block:
                yield decision
        except TimeoutError:
            if not block.expired():
                raise
        finally:
            lost = keeper.done() or renewals.expired()
            keeper.cancel()
            with suppress(Error):  # A permit that could not be released expires.
                await asyncio.shield(self._run(renewals.release()))
        if lost:
            raise PermitLost(f"the permit of {decision.limit!r} could not be renewed")

    async def close(self) -> None:
        """Wait for the checks under way, and close this loop's idle connections. A later call opens another."""
        state = self._state()
        for tasks in state.senders, state.background:
            if tasks:
                await asyncio.wait(tasks)
        state.pool.clear()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _state(self) -> _LoopState:
        loop = asyncio.get_running_loop()
        if loop not in self._states:
            for old in list(self._states):
                if old.is_closed():
                    self._states.pop(old, None)
            self._states[loop] = _LoopState()
        return self._states[loop]

    async def _send_gathered(self, state: _LoopState) -> None:
        try:
            await asyncio.sleep(0)  # With eager tasks, nothing else would have gathered yet.
            while state.gathered:
                checks, state.gathered = state.gathered[:MAX_BATCH], state.gathered[MAX_BATCH:]
                if checks := [check for check in checks if not check.result.done()]:  # The others were cancelled.
                    await self._send(Batch(self, checks, self._resend))
        finally:
            state.senders -= {asyncio.current_task()}

    def _resend(self, checks: list[Check]) -> None:
        self._in_background(self._send(Batch(self, checks)))

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        task, background = asyncio.create_task(work), self._state().background
        background.add(task)
        task.add_done_callback(background.discard)

    async def _send(self, batch: Batch) -> None:
        try:
            await self._run(batch)
        except Exception as error:
            for half in batch.give_up(error):
                await self._send(half)

    async def _decide(self, name: str, body: JSON, wait: float = 0) -> Decision:
        return await self._run(Call(self, name, body, decision_of, wait))

    async def _run(self, call: Call[T]) -> T:
        while True:
            try:
                return call.answered(await self._exchange(call, call.begin()))
            except (OSError, Undecided) as error:
                if isinstance(error, OSError):
                    self._state().pool.clear(call.node)
                await asyncio.sleep(call.failed(error))

    async def _exchange(self, call: Call[T], request: bytes, probing: bool = False) -> Response:
        node, pool, response = call.node, self._state().pool, Response()
        if not (streams := pool.take(node)):
            async with asyncio.timeout(call.silence()):
                streams = await asyncio.open_connection(node.host, node.port, ssl=node.tls)
        reader, writer = streams
        try:
            writer.write(request)
            while True:
                try:
                    async with asyncio.timeout(call.silence()):
                        while not response.feed(await reader.read(1 << 20)):
                            pass
                    break
                except TimeoutError:
                    if probing:
                        raise
                    if call.needs_probe():
                        await self._exchange(call, node.request("GET", "/healthz"), probing=True)
        except BaseException:
            writer.transport.abort()  # This also takes a waiter out of its queue.
            raise
        pool.give(node, streams, response)
        return response
