"""Middleware: it checks the token, adds the security headers, and continues the trace."""

from hmac import compare_digest

from opentelemetry import context
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mesh.console.answers import refusal
from mesh.telemetry.spans import context_of

_PUBLIC = ("/", "/livez", "/readyz")
_POLICIES = {
    b"content-security-policy": (
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        b"require-trusted-types-for 'script'"
    ),
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"no-referrer",
    b"x-content-type-options": b"nosniff",
    b"x-frame-options": b"DENY",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes see the path as it was sent, so that an encoded slash stays within its job id.
        path = scope["path"] = scope["raw_path"].decode("latin-1")
        is_public = path in _PUBLIC or path.startswith("/static/")
        headers = Headers(scope=scope)

        async def send_with_policies(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = (b"cache-control", b"no-cache" if is_public else b"no-store")
                message["headers"] = [*message["headers"], *_POLICIES.items(), caching]
            await send(message)

        if not (is_public or self._admits(headers.get("authorization", ""))):
            answer = refusal(401, "send the console's token as `Authorization: Bearer TOKEN`")
            answer.headers["WWW-Authenticate"] = "Bearer"
            await answer(scope, receive, send_with_policies)
            return
        attached = context.attach(context_of(dict(headers)))
        try:
            await self._app(scope, receive, send_with_policies)
        finally:
            context.detach(attached)

    def _admits(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and compare_digest(token.strip().encode(), self._token)
