"""Capability gates, applied from the generated tables. What a side did not advertise, it does not support."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from acpgen.rpc import codec
from acpgen.rpc.log import log
from acpgen.rpc.method import Gate, Method, Request
from acpgen.rpc.selectors import clue, plant, select


class LeftOut(NamedTuple):
    """An optional extra that was taken out of a request, because this side did not advertise it."""

    member: str
    """The wire name of the member that held it, such as `mcpServers`."""
    value: Any
    """The extra as plain JSON. It can hold credentials."""
    reason: str


class Gates:
    """What one side advertised in its half of `initialize`, given as wire JSON."""

    def __init__(self, advertised: dict[str, Any]) -> None:
        self._advertised = advertised
        self._closed: dict[Method[Any], Sequence[tuple[Gate, bytes]]] = {}
        self._refusing: dict[Method[Any], Gate] = {}

    def closed(self, method: Method[Any]) -> Sequence[tuple[Gate, bytes]]:
        """The gates that can stop some message of this method, each with text that such a message must contain."""
        if not method.gates:
            return ()
        if (closed := self._closed.get(method)) is None:
            gates = [gate for gate in method.gates if "$" in gate.needs or not self._has(gate)]
            closed = self._closed[method] = [*map(_with_clue, gates)]
            if refusing := [gate for gate in gates if gate.when is None and not self._has(gate)]:
                self._refusing[method] = refusing[0]
        return closed

    def unmet(self, method: Method[Any], params: Any = None) -> Gate | None:
        """The gate that stops this message or, without params, the method as a whole."""
        if not (closed := self._closed.get(method) or self.closed(method)):
            return None
        if params is None:
            return self._refusing.get(method)
        encoded = codec.encode(params)
        for gate, text in closed:
            if text in encoded:
                wire: Any = codec.decoder(Any)(encoded)
                if (gate.when is None or select(gate.when, wire)) and not self._has(gate, wire):
                    return gate
        return None

    def allows_variant(self, method: Method[Any], params: Any) -> bool:
        """Whether every message of the same variant as `params` passes."""
        wire = codec.to_wire(params)
        return not any(
            gate.when is None or select("/".join(gate.when.split("/")[:2]), wire) for gate, _ in self.closed(method)
        )

    def withhold(self, method: Request[Any, Any], result: Any) -> Any:
        """The result without the list items that the peer cannot take. To fail the call would serve nobody."""
        for gate in method.result_gates:
            if gate.when and clue(gate.when) in codec.encode(result) and not self._has(gate):
                wire = codec.to_wire(result)
                if take_out(gate, wire):
                    log.warning("left an item out of a %s result: %s", method.name, explain(gate))
                    result = wire
        return result

    def _has(self, gate: Gate, message: dict[str, Any] | None = None) -> bool:
        return bool(select(gate.needs, self._advertised, message))


@cache
def _with_clue(gate: Gate) -> tuple[Gate, bytes]:
    """One pair serves every connection."""
    return gate, clue(gate.when) if gate.when else b""


def take_out(gate: Gate, wire: dict[str, Any]) -> list[tuple[str, Any]]:
    """Remove from a message the list items, or the whole member, that a gate applies to. Returns name and value."""
    assert gate.when is not None
    member = gate.when.partition("/")[0]
    value = wire.get(member)
    kept: list[Any] = []
    taken: list[Any] = []
    for item in value if isinstance(value, list) else [value]:
        (taken if select(gate.when, {member: item}) else kept).append(item)
    if taken and isinstance(value, list):
        wire[member] = kept
    elif taken:
        del wire[member]
    return [(member, item) for item in taken]


def explain(gate: Gate, who: str = "the peer") -> str:
    if gate.text:
        return f"{gate.text}, which {who} did not advertise"
    subject = "it" if gate.when is None else gate.when.replace("/", ".")
    return f"{subject} needs {gate.needs.replace('/', '.')}, which {who} did not advertise"


def advertised(decoded: Any, raw: Any) -> dict[str, Any]:
    """The peer's half of `initialize` as wire JSON, with the capabilities that our types do not name put back."""
    wire: dict[str, Any] = codec.to_wire(decoded)
    pairs = [(wire, raw)]
    for known, sent in pairs:
        for name, value in sent.items():
            if name not in known and (value is True or isinstance(value, dict)):
                known[name] = value if value is True else {}
            if isinstance(value, dict) and isinstance(known.get(name), dict):
                pairs.append((known[name], value))
    return wire


def advertise(handshake: dict[str, Any], handled: Iterable[Method[Any]]) -> None:
    """Add the capabilities of the methods that have handlers, under members that the user left out altogether."""
    given = set(handshake)
    for method in handled:
        for gate in method.gates:
            if gate.when is None and gate.grant and gate.needs.partition("/")[0] not in given:
                plant(handshake, gate.needs, True if gate.grant == "flag" else {})
