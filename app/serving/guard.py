"""The checks that every request passes before it is parsed: who sends it, and how large it is."""

import asyncio
import ipaddress
import re
import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hornwork.serving import limits
from hornwork.serving.limits import Refusal

_PUBLIC = ("/", "/health")  # These say nothing of the run.
_HOST = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<name>[^:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_upload(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


def response_to(refusal: Refusal) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
    message = str(refusal).encode(errors="replace").decode()
    return JSONResponse({"detail": message}, refusal.status, headers.get(refusal.status))


class Guard:
    """ASGI middleware. It turns each `Refusal`, its own or the routes', into a response."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token, self._requests = app, token, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, is_counted = Headers(scope=scope), scope["method"] == "POST"
        self._requests += is_counted
        try:
            self._check_sender(scope, headers)
            if is_counted and self._requests > limits.MAX_REQUESTS:
                raise Refusal(503, f"{limits.MAX_REQUESTS} requests are waiting. Try again soon.")
            await self._app(scope, _limited(receive, headers), send)
        except Refusal as refusal:
            await response_to(refusal)(scope, receive, send)
        finally:
            self._requests -= is_counted

    def _check_sender(self, scope: Scope, headers: Headers) -> None:
        match = _HOST.fullmatch(host := headers.get("host", ""))
        # A site can point its own name at 127.0.0.1, but it does not know the token.
        if not (match and (self._token or is_loopback(match["ipv6"] or match["name"]))):
            raise Refusal(403, "The Host header must be localhost or 127.0.0.1.")
        is_link = scope["method"] == "GET" and scope["path"] == "/"
        is_own_origin = headers.get("origin", f"//{host}").partition("//")[2] == host
        is_own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if not (is_link or (is_own_origin and is_own_site)):
            raise Refusal(403, "Requests from other sites' pages are refused.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_known = secrets.compare_digest(given.encode("latin-1"), self._token.encode())
        if (
            self._token
            and scope["path"] not in _PUBLIC
            and not (is_known and scheme.lower() == "bearer")
        ):
            raise Refusal(401, "Send the server's token, as in `Authorization: Bearer TOKEN`.")


def _limited(receive: Receive, headers: Headers) -> Receive:
    """Return `receive` with limits on the body's size and on the time that it takes to come."""
    most = limits.MAX_UPLOAD_BYTES if is_upload(headers) else limits.MAX_JSON_BYTES
    too_large = f"The request is over the limit of {most >> 20} MiB. Send fewer or smaller inputs."
    if int(headers.get("content-length", 0)) > most:
        raise Refusal(413, too_large)
    deadline, received = asyncio.get_running_loop().time() + limits.SECONDS_TO_RECEIVE, 0

    async def limited() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise Refusal(
                408, f"The request took over {limits.SECONDS_TO_RECEIVE} s to come."
            ) from None
        if (received := received + len(message.get("body", b""))) > most:
            raise Refusal(413, too_large)
        return message

    return limited
