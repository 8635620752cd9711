"""What the WSGI and ASGI middleware share: keys, headers and refusals."""

import hashlib
import json
import logging
import math
import time
import unicodedata
from collections.abc import Callable, Sequence
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import TypeVar

from ._types import Decision, Limits, PermitLost, Refused, Request, RequestError, Unavailable

Incoming = TypeVar("Incoming")
Headers = list[tuple[str, str]]

MAX_KEY_BYTES = 1024
_ANONYMOUS = "anonymous:"
_TRANSLATED = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"), IPv6Network("::ffff:0:0:0/96"))
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")


def address_key(address: str | None) -> str:
    """Return the key that a node's key_form address gives: the IPv4 client that address stands for, or else its IPv6 /64."""
    try:
        ip = ip_address((address or "").partition("%")[0])
    except ValueError:
        return "unknown"
    if not isinstance(ip, IPv6Address):
        return str(ip)
    if any(ip in network for network in _TRANSLATED):
        return str(IPv4Address(ip.packed[12:]))
    return str(ip.sixtofour or ip.teredo and ip.teredo[1] or IPv6Network((ip, 128 if ip in _LOCAL_NAT64 else 64), strict=False))


def fit_key(key: str) -> str:
    """Return key, or its hash if it is too long or not Unicode. The length tells a limit with a key_form that it has not seen the spelling."""
    raw = key.encode(errors="surrogatepass")
    fits = len(raw) <= MAX_KEY_BYTES and raw == key.encode(errors="ignore")
    return key if fits else hashlib.sha256(raw).hexdigest().ljust(MAX_KEY_BYTES, "#")


def limits_of(
    incoming: Incoming, address: str | None, limit: str | Callable[[Incoming], Sequence[Request]], key: Callable[[Incoming], str | None] | None,
) -> tuple[Limits, str]:
    """Return the first two arguments of a check."""
    def or_anonymous(chosen: str | None) -> str:
        if not chosen:
            return _ANONYMOUS + address_key(address)
        # It must not pass for someone's address, however a key_form spells it.
        passes = unicodedata.normalize("NFKD", chosen[:MAX_KEY_BYTES]).lstrip().lower().startswith(_ANONYMOUS)
        return fit_key(_ANONYMOUS + chosen.strip() if passes else chosen)

    if isinstance(limit, str):
        return limit, or_anonymous(key(incoming)) if key else address_key(address)
    requests = [request.copy() for request in limit(incoming)]
    for request in requests:
        if "key" in request:
            request["key"] = or_anonymous(request["key"])
    return requests, ""


def headers_of(decision: Decision) -> Headers:
    """Describe the quota. An unlimited rule has none, and clients must not be held to a shadow limit's."""
    headers = []
    if not decision.allowed and decision.reason != "never":
        headers.append(("Retry-After", max(math.ceil(decision.retry_after), 1)))
    if not decision.shadow and (decision.capacity > 0 or not decision.allowed):
        headers += [("X-RateLimit-Limit", decision.capacity), ("X-RateLimit-Remaining", decision.remaining)]
        if not decision.permit:  # Permits come back on release, and not at a time.
            headers.append(("X-RateLimit-Reset", math.ceil(time.time() + decision.reset_after)))
    return [(name, str(value)) for name, value in headers]


def refusal(error: Refused | Unavailable | PermitLost | RequestError) -> tuple[HTTPStatus, Headers, bytes]:
    """Return a response with an RFC 9457 body. The cause of an outage names nodes, so it goes only to the log.

    Of the wrong calls, only a key is the visitor's fault. Any other is raised again.
    """
    problem: dict[str, object]
    if isinstance(error, Refused):
        decision = error.decision
        status, headers = HTTPStatus.TOO_MANY_REQUESTS, headers_of(decision)
        problem = {
            "type": "https://iana.org/assignments/http-problem-types#quota-exceeded", "title": "Rate limit exceeded",
            "violated-policies": [decision.limit], "limit": decision.limit, "reason": decision.reason,
        }
    elif isinstance(error, RequestError):
        if not str(error).startswith("key: "):
            raise error
        status, headers = HTTPStatus.BAD_REQUEST, []
        problem = {"type": "about:blank", "title": status.phrase, "detail": str(error)}
    else:
        logging.getLogger("rlnode").warning("answering 503: %s", error)
        status, headers = HTTPStatus.SERVICE_UNAVAILABLE, []
        problem = {"type": "about:blank", "title": status.phrase, "detail": "The rate limiter could not decide.", "reason": "unavailable"}
    body = json.dumps(problem | {"status": status.value}).encode()
    return status, headers + [("Content-Type", "application/problem+json"), ("Content-Length", str(len(body)))], body
