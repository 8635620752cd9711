"""Checks that leave together. Nothing here does I/O, so both clients share it."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ._failover import Base, Call, DroppedID, Undecided, error_in, outlives_doubt
from ._types import JSON, Decision, RequestError, Unavailable, decision_of

MAX_BATCH = 1000  # A node takes no more.


class Result(Protocol):
    """The part of a future that a batch uses."""

    def done(self) -> bool: ...

    def set_result(self, decision: Decision, /) -> None: ...

    def set_exception(self, error: Exception, /) -> None: ...


class Check(NamedTuple):
    body: JSON
    result: Result
    since: float


class Batch(Call[None]):
    """A call that gives each check its result. A later try has only those that are still undecided.

    With set_aside, the batch ends at its first answer and passes those on. Other checks are waiting
    for its sender, and one key that is in doubt must not hold them up for a whole time-out.
    """

    def __init__(self, client: Base, checks: list[Check], set_aside: Callable[[list[Check]], None] | None = None) -> None:
        super().__init__(client, "batch", {"checks": [check.body for check in checks]}, self._read)
        self.checks, self.set_aside, self.deadline = checks, set_aside, checks[0].since + client._timeout

    def _read(self, answer: JSON) -> None:
        undecided: Undecided | None = None
        for check, result in list(zip(self.checks, answer["results"], strict=True)):
            if check.result.done():
                continue
            if (error := error_in(result, check.body)) is None:
                check.result.set_result(decision_of(result))
            elif isinstance(error, Undecided):
                undecided = undecided if undecided and isinstance(error, DroppedID) else error
            else:
                check.result.set_exception(error)
        if undecided:
            self._keep_undecided()
            if not self.set_aside or isinstance(undecided, DroppedID):
                raise undecided
            self.failed(undecided)
            self.set_aside(self.checks)

    def may_repeat(self, failure: Unavailable) -> bool:
        for check in self.checks:
            if not outlives_doubt(check.body) and not check.result.done():
                check.result.set_exception(failure)
        self._keep_undecided()
        return bool(self.checks)

    def _keep_undecided(self) -> None:
        self.checks = [check for check in self.checks if not check.result.done()]
        self.body["checks"] = [check.body for check in self.checks]

    def give_up(self, error: Exception) -> list["Batch"]:
        """Give error to the checks, or return the batches to send in this one's place.

        One check that is malformed or forbidden fails a whole batch uncharged, and must not fail its neighbours.
        Nor must the oldest check's time-out end those that came well after it.
        """
        if isinstance(error, RequestError) and error.status in (400, 403, 413):
            if half := len(self.checks) // 2:
                return [Batch(self.client, part, self.set_aside) for part in (self.checks[:half], self.checks[half:])]
            error = RequestError(re.sub(r"^checks\[0\]\.", "", str(error)), error.status)
        last = self.deadline - self.client._timeout * 0.9 if isinstance(error, Unavailable) else math.inf
        for check in self.checks:
            if check.since <= last and not check.result.done():
                check.result.set_exception(error)
        newer = [check for check in self.checks if not check.result.done()]
        if newer and self.set_aside:
            self.set_aside(newer)
        return [Batch(self.client, newer)] if newer and not self.set_aside else []
