"""OpenTelemetry spans for requests, joined across processes by W3C trace context in `_meta`.

A span holds the method, the outcome's code or exception class, and nothing from a message.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from acpgen.rpc import codec
from acpgen.rpc.envelope import Envelope, body
from acpgen.rpc.errors import DecodeError, RemoteError, needs_extra
from acpgen.rpc.tracing import Tracing

with needs_extra("otel"):
    from opentelemetry import context, trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

# Not the global propagator: its baggage would hand the application's own data to every peer.
_W3C = TraceContextTextMapPropagator()


class _Carrier(msgspec.Struct, omit_defaults=True):
    traceparent: str = ""
    tracestate: str = ""


class _Params(msgspec.Struct):
    meta: _Carrier | None = msgspec.field(name="_meta", default=None)


class _Spans:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._tracer = trace.get_tracer("acpgen", tracer_provider=provider)

    async def calling(self, send: Callable[[str, Any], Awaitable[Any]], name: str, params: Any, *, own: bool) -> Any:
        span = self._start(name, SpanKind.CLIENT, None)
        try:
            carrier: dict[str, str] = {}
            _W3C.inject(carrier, trace.set_span_in_context(span))
            # An extension's params may be a map, which has no place for a member of ours.
            wire = codec.to_wire(params) if carrier and (own or hasattr(params, "meta")) else None
            if (
                isinstance(wire, dict)
                and isinstance(meta := wire.get("_meta") or {}, dict)
                and "traceparent" not in meta
            ):
                params = wire | {"_meta": meta | carrier}
            result = await send(name, params)
        except BaseException as error:
            _end(span, error.code if isinstance(error, RemoteError) else type(error).__name__)
            raise
        _end(span, None)
        return result

    def handling(self, request: Envelope, *, known: bool) -> Callable[[int | None], None]:
        try:
            meta = codec.decoder(_Params)(body(request.params)).meta
        except DecodeError:
            meta = None
        parent = _W3C.extract(msgspec.to_builtins(meta), context.get_current()) if meta else None
        # A name that we do not handle is the peer's text, and could be anything.
        span = self._start(str(request.method) if known else "_OTHER", SpanKind.SERVER, parent)
        # Never detached: the context ends with the request's task, and until then work after the response belongs here.
        context.attach(trace.set_span_in_context(span, parent))
        return lambda code: _end(span, code)

    def _start(self, name: str, kind: SpanKind, parent: context.Context | None) -> Span:
        attributes = {"rpc.system.name": "jsonrpc", "jsonrpc.protocol.version": "2.0", "rpc.method": name}
        return self._tracer.start_span(name, parent, kind, attributes)


def _end(span: Span, error: int | str | None) -> None:
    """`error` is the code of an error response, or the class of a local exception."""
    if isinstance(error, int):
        span.set_attribute("rpc.response.status_code", str(error))
    if error is not None:
        span.set_attribute("error.type", str(error))
        span.set_status(StatusCode.ERROR)
    span.end()


def instrument(tracer_provider: TracerProvider | None = None) -> None:
    """Make a span for each request that this process sends or handles, on the given or the global provider."""
    Tracing.tracer = _Spans(tracer_provider)


def uninstrument() -> None:
    Tracing.tracer = None
