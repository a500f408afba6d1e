"""Where `acpgen.otel` plugs in to see every request."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Protocol

from acpgen.rpc.envelope import Envelope


class Tracer(Protocol):
    async def calling(self, send: Callable[[str, Any], Awaitable[Any]], name: str, params: Any, *, own: bool) -> Any:
        """`own` is false for an extension."""

    def handling(self, request: Envelope, *, known: bool) -> Callable[[int | None], None]:
        """Called in the request's task. What it returns is called with the reply's error code, if it has one."""


class Tracing:
    tracer: ClassVar[Tracer | None] = None
