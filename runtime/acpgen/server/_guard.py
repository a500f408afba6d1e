"""Who may talk to an endpoint: origins, hosts and authentication."""

import hashlib
import hmac
import inspect
import ipaddress
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import lru_cache

from acpgen.rpc.backend import current_backend
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.errors import LimitError, UsageError
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_failure
from acpgen.server._exchange import Refused, Request
from acpgen.server._handshake import skipped_checks
from acpgen.transports.http_wire import CONNECTION_ID, is_loopback

Authenticator = Callable[[Request], Awaitable[str | None] | str | None]
"""Names the caller of a request, or returns None to refuse it with 401."""

_AUTHORITY = r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]+)?"
_match_host = re.compile(_AUTHORITY).fullmatch
_match_web_origin = re.compile(r"https?://" + _AUTHORITY).fullmatch
_match_app_origin = re.compile(r"(?!https?:)(?P<scheme>[a-z][a-z0-9+.-]*)://[^\s/,\x00-\x1f\x7f-\xff]*").fullmatch
"""The origin of a desktop application or a browser extension, such as `tauri://localhost` or `file://`."""

_is_forwarding_header = re.compile(r"via|.*(forwarded|(real|client|connecting)-ip).*|x-envoy-.*").fullmatch

WHAT_TO_SET = (
    "give it authenticate=, such as bearer(token), or allow_unauthenticated=True if everyone who can reach it may "
    "use the agent and read its sessions"
)


def bearer(tokens: str | Mapping[str, str]) -> Authenticator:
    """Accept `Authorization: Bearer TOKEN`. Give one token, or a mapping from each caller's name to their token.

    A web page sends the token of a WebSocket as the subprotocol `bearer.TOKEN`, beside `acp.v1`.
    """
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
    scheme, separator, authority = origin.partition("://")
    return (
        scheme + separator + authority.removesuffix("/").removesuffix({"http": ":80", "https": ":443"}.get(scheme, ""))
    )


@lru_cache(maxsize=64)
def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    # A socket that serves both families reports an IPv4 peer as ::ffff:127.0.0.1.
    return getattr(address, "ipv4_mapped", None) or address


def _why_not_local(request: Request) -> str | None:
    """The sign that a request may come from another machine, if there is one."""
    # This comes first, because servers replace the peer's address with what such a header says.
    if any(map(_is_forwarding_header, request.headers)):
        return "it has a proxy's forwarding header"
    if request.scope.get("http_version") == "1.0":
        return "it uses HTTP/1.0, as nginx does when it forwards a request"
    peer = (request.scope.get("client") or [""])[0]
    if peer == "testclient":
        return None  # The in-process test clients of Starlette, FastAPI and Litestar have this name.
    if (address := _ip_address(peer)) is None:
        return "its peer has no IP address, as on a Unix socket behind a proxy"
    if not address.is_loopback:
        return "it comes from another address than loopback"
    name = host_name(request.headers.get("host", ""))
    if name == "localhost" or ((address := _ip_address(name)) is not None and address.is_loopback):
        return None
    # A real server reports its socket's address. httpx's in-process transport reports the name in the URL.
    in_process = name and name == (request.scope.get("server") or [""])[0] and address is None
    return None if in_process else "its Host header does not name loopback"


class Guard:
    """Checks each request of an endpoint."""

    def __init__(
        self,
        authenticate: Authenticator | None,
        allow_unauthenticated: bool,
        allowed_origins: str | Iterable[str],
        limits: Limits,
    ) -> None:
        self._limits = limits
        self.authenticate = authenticate
        self.local_only = authenticate is None and not allow_unauthenticated
        """True if nobody has decided who may connect, so that only this machine is served."""
        self._logged: set[str] = set()
        self._origins = {_canonical(origin) for origin in as_names(allowed_origins)}
        for origin in self._origins - {"*", "null"}:
            if not (_match_web_origin(origin) or _match_app_origin(origin)):
                raise UsageError(f"{origin!r} is not an origin; write it like 'https://app.example.com', or give '*'")

    def refuse_local_only(self, because: str, alternative: str = "") -> None:
        """Raise at start-up, where an endpoint that serves only this machine is about to be offered to others."""
        if self.local_only:
            raise UsageError(f"{because}, and this endpoint has no authenticator; {WHAT_TO_SET}{alternative}")

    def check_origin(self, request: Request) -> dict[str, str]:
        """Refuse a foreign web page. For one that passes, return the headers that let it read our answers."""
        origin = request.headers.get("origin")
        if origin is None:
            return {}
        name = _canonical(origin.lower())
        if web := _match_web_origin(name):
            trusted = name in self._origins or is_loopback(web["v6"] or web["name"])
        elif app := _match_app_origin(name):
            trusted = name in self._origins or f"{app['scheme']}://*" in self._origins
        else:
            trusted, origin = False, "null"
        if not (trusted or "*" in self._origins or name in self._origins):
            log.info("refused a request from the origin %r, which is not among allowed_origins", origin[:200])
            raise Refused(403, "this Origin is not among the endpoint's allowed origins")
        return {
            "access-control-allow-origin": origin,
            "access-control-expose-headers": CONNECTION_ID,
            "vary": "origin",
            # ACP clients must return cookies. "*" does not extend to cookies, as they may prove who the user is.
            **({"access-control-allow-credentials": "true"} if trusted else {}),
        }

    async def identify(self, request: Request) -> None:
        """Set `request.caller`, unless the host has named the caller already, or refuse."""
        if self.authenticate is not None:
            caller = await self._ask(self.authenticate, request)
            request.caller = request.caller or caller
        elif request.permitted:
            return
        elif self.local_only and (reason := _why_not_local(request)):
            self._warn_once(f"{reason}: the endpoint serves only this machine; {WHAT_TO_SET}")
            raise Refused(403, "this endpoint has no authenticator, so it serves only its own machine")
        elif not self.local_only and (reason := skipped_checks(request)):
            self._warn_once(f"{reason}; give the endpoint authenticate=, or put its routes in that application itself")
            raise Refused(403, "this endpoint has no authenticator, and its application cannot check this request")

    def _warn_once(self, reason: str) -> None:
        if reason not in self._logged:
            self._logged.add(reason)
            log.warning("refused a request because %s", reason)

    async def _ask(self, authenticate: Authenticator, request: Request) -> str:
        try:
            with Cancellable(current_backend(), self._limits.cancel_grace) as block:
                answer = authenticate(request)
                if inspect.isawaitable(answer):
                    block.cancel_after(self._limits.initialize_timeout)
                    answer = await answer
                return as_caller(answer)
            raise LimitError(f"no answer within {self._limits.initialize_timeout:g} s (Limits.initialize_timeout)")
        except Refused:
            raise
        except Exception as error:
            log_failure("the authenticator", error)
            raise Refused(500, "authentication failed") from None


def as_caller(answer: object) -> str:
    """The caller that an authenticator's answer names."""
    if not answer:
        raise Refused(401, "credentials are missing or wrong", {"www-authenticate": "Bearer"})
    if not isinstance(answer, str):
        raise UsageError(f"an authenticator returns the caller's name or None, not {type(answer).__name__}")
    return answer
