"""Middleware for Flask, Django and any other WSGI application."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._blocking import Client
from ._types import PermitLost, Refused, Request, RequestError, Unavailable
from ._web import Headers, address_key, headers_of, limits_of, refusal

__all__ = ["RateLimitMiddleware", "address_key"]


@dataclass(eq=False)
class RateLimitMiddleware:
    """Answers 429 to a request over the limit, and 503 if no node can decide.

    limit is a name, or a function that returns the requests to charge together; with none, the request is exempt.
    key goes with a name, and defaults to the client's address. A request may queue for wait seconds.
    A concurrency limit's permit is held until the response has been sent.
    """

    app: WSGIApplication
    client: Client
    limit: str | Callable[[WSGIEnvironment], Sequence[Request]]
    _: KW_ONLY
    key: Callable[[WSGIEnvironment], str | None] | None = None
    wait: float = 0

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        limit, key = limits_of(environ, environ.get("REMOTE_ADDR"), self.limit, self.key)
        if limit == []:
            return self.app(environ, start_response)
        with ExitStack() as held:
            try:
                decision = held.enter_context(self.client.permit(limit, key, wait=self.wait)).decision
            except (Refused, Unavailable, PermitLost, RequestError) as error:
                status, headers, body = refusal(error)
                start_response(f"{status.value} {status.phrase}", headers)
                return [body]

            def start(status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], object]:
                return start_response(status, headers + headers_of(decision), exc_info)

            response = self.app(environ, start)
            if decision.permit:
                response = _Holding(response, held.pop_all())
        return response


class _Holding:
    """A response that releases its permit when the server closes it."""

    def __init__(self, response: Iterable[bytes], held: ExitStack) -> None:
        self._response, self.close = response, held.close
        if hasattr(response, "close"):
            held.callback(response.close)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._response)
