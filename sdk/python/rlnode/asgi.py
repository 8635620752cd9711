"""Middleware for Starlette, FastAPI and any other ASGI application on asyncio."""

from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ._async import AsyncClient
from ._types import PermitLost, Refused, Request, RequestError, Unavailable
from ._web import Headers, address_key, headers_of, limits_of, refusal

__all__ = ["RateLimitMiddleware", "address_key"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


@dataclass(eq=False)
class RateLimitMiddleware:
    """The same as rlnode.wsgi.RateLimitMiddleware, but its functions take the scope.

    A WebSocket is checked once, and refused by closing it before the handshake. A lost permit cancels the handler.
    """

    app: Callable[[Scope, Receive, Send], Awaitable[None]]
    client: AsyncClient
    limit: str | Callable[[Scope], Sequence[Request]]
    _: KW_ONLY
    key: Callable[[Scope], str | None] | None = None
    wait: float = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        limit, key = limits_of(scope, (scope.get("client") or [None])[0], self.limit, self.key)
        if limit == []:
            return await self.app(scope, receive, send)
        async with AsyncExitStack() as held:
            try:
                decision = await held.enter_async_context(self.client.permit(limit, key, wait=self.wait))
            except (Refused, Unavailable, PermitLost, RequestError) as error:
                status, headers, body = refusal(error)
                if scope["type"] == "websocket":
                    return await send({"type": "websocket.close"})
                await send({"type": "http.response.start", "status": status.value, "headers": _encoded(headers)})
                return await send({"type": "http.response.body", "body": body})

            async def send_with_headers(message: Message) -> None:
                if message["type"] == "http.response.start":
                    message = {**message, "headers": [*message.get("headers", ()), *_encoded(headers_of(decision))]}
                await send(message)

            await self.app(scope, receive, send_with_headers)


def _encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode()) for name, value in headers]
