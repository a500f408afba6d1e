"""Who may talk to an endpoint: origins, hosts and authentication (HTTP-9)."""

import hashlib
import hmac
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping

from acpgen.rpc.errors import UsageError
from acpgen.rpc.log import log_failure
from acpgen.server._exchange import Refused, Request
from acpgen.transports.http_wire import CONNECTION_ID, is_loopback

Authenticator = Callable[[Request], Awaitable[str | None] | str | None]
"""Names the caller of a request, or returns None to refuse it with 401."""

_AUTHORITY = r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]+)?"
_match_host = re.compile(_AUTHORITY).fullmatch
_match_origin = re.compile(r"[a-z][a-z0-9+.-]*://" + _AUTHORITY).fullmatch


def bearer(tokens: str | Mapping[str, str]) -> Authenticator:
    """Accept `Authorization: Bearer TOKEN`. Give one token, or a mapping from each caller's name to their token."""
    named = {"bearer": tokens} if isinstance(tokens, str) else dict(tokens)
    if not named or not all(token.strip() for token in named.values()):
        raise UsageError("a bearer token cannot be empty")
    digests = {caller: _digest(token) for caller, token in named.items()}
    if len(set(digests.values())) < len(digests):
        raise UsageError("two callers have the same bearer token")

    def authenticate(request: Request) -> str | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = _digest(token)
        callers = [caller for caller, digest in digests.items() if hmac.compare_digest(digest, given)]
        return callers[0] if callers and scheme.lower() == "bearer" else None

    return authenticate


def _digest(token: str) -> bytes:
    """Digests have one length, so comparing them does not even tell a token's size."""
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


def host_name(authority: str) -> str:
    """The name in a `Host` header, or "" if the header is malformed."""
    match = _match_host(authority.lower())
    return (match["v6"] or match["name"]) if match else ""


def as_names(names: str | Iterable[str]) -> list[str]:
    return [name.strip().lower() for name in ([names] if isinstance(names, str) else names)]


def _canonical(origin: str) -> str:
    """An origin as browsers write it: no path and no default port."""
    origin = origin.removesuffix("/")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


class Guard:
    def __init__(self, authenticate: Authenticator | None, allowed_origins: str | Iterable[str]) -> None:
        self.authenticate = authenticate
        self._origins = {_canonical(origin) for origin in as_names(allowed_origins)}
        for origin in self._origins - {"*", "null"}:
            if not _match_origin(origin):
                raise UsageError(f"{origin!r} is not an origin; write it like 'https://app.example.com', or give '*'")

    def check_origin(self, request: Request) -> dict[str, str]:
        """Refuse a foreign web page. For one that passes, return the headers that let it read our answers."""
        origin = request.headers.get("origin")
        if origin is None:
            return {}
        match = _match_origin(origin.lower())
        local = match and origin.startswith(("http:", "https:")) and is_loopback(match["v6"] or match["name"])
        trusted = local or (match and _canonical(origin.lower()) in self._origins)
        if not (trusted or "*" in self._origins or origin.lower() in self._origins):
            raise Refused(403, "this Origin is not among the endpoint's allowed origins")
        return {
            "access-control-allow-origin": origin if match else "null",
            "access-control-expose-headers": CONNECTION_ID,
            "vary": "origin",
            # Clients must return cookies (HTTP-6). "*" does not extend to them, as they may prove who the user is.
            **({"access-control-allow-credentials": "true"} if trusted else {}),
        }

    async def identify(self, request: Request) -> None:
        """Set `request.caller`, or refuse."""
        if self.authenticate is None:
            return
        try:
            answer = self.authenticate(request)
            caller = await answer if inspect.isawaitable(answer) else answer
            if caller and not isinstance(caller, str):
                raise UsageError(f"an authenticator returns the caller's name or None, not {type(caller).__name__}")
        except Refused:
            raise
        except Exception as error:
            log_failure("the authenticator", error)
            raise Refused(500, "authentication failed") from None
        if not caller:
            raise Refused(401, "credentials are missing or wrong", {"www-authenticate": "Bearer"})
        request.caller = caller
