"""Capability gates, applied from the generated tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from acpgen.rpc import codec
from acpgen.rpc.log import log
from acpgen.rpc.method import Gate, Method, Request
from acpgen.rpc.selectors import plant, select


class Gates:
    """What one side advertised in its half of `initialize`, given as wire JSON."""

    def __init__(self, advertised: dict[str, Any]) -> None:
        self._advertised = advertised
        self._shut: dict[Method[Any], Sequence[Gate]] = {}

    def shut(self, method: Method[Any]) -> Sequence[Gate]:
        """The gates that can stop some message of this method."""
        if not method.gates:
            return ()
        if (shut := self._shut.get(method)) is None:
            shut = self._shut[method] = [gate for gate in method.gates if "$" in gate.needs or not self._has(gate)]
        return shut

    def unmet(self, method: Method[Any], params: Any = None) -> Gate | None:
        """The gate that stops this message or, without params, the method as a whole."""
        if not (shut := self.shut(method)):
            return None
        wire = None if params is None else codec.to_wire(params)
        for gate in shut:
            if (gate.when is None or select(gate.when, wire)) and not self._has(gate, wire):
                return gate
        return None

    def spares_variant(self, method: Method[Any], params: Any) -> bool:
        """Whether every message of the same variant as `params` passes."""
        wire = codec.to_wire(params)
        return not any(
            gate.when is None or select("/".join(gate.when.split("/")[:2]), wire) for gate in self.shut(method)
        )

    def withhold(self, method: Request[Any, Any], result: Any) -> Any:
        """The result without the list items that the peer cannot take. To fail the call would serve nobody."""
        for gate in method.result_gates:
            if gate.when and not self._has(gate):
                wire = codec.to_wire(result)
                if barred := select(gate.when, wire):
                    key = gate.when.partition("/")[0]
                    log.warning("left an item out of a %s result: %s", method.name, explain(gate))
                    result = wire | {key: [item for item in wire[key] if item not in barred]}
        return result

    def _has(self, gate: Gate, message: dict[str, Any] | None = None) -> bool:
        return bool(select(gate.needs, self._advertised, message))


def explain(gate: Gate, who: str = "the peer") -> str:
    if gate.text:
        return f"{gate.text}, which {who} did not advertise"
    subject = "it" if gate.when is None else gate.when.replace("/", ".")
    return f"{subject} needs {gate.needs.replace('/', '.')}, which {who} did not advertise"


def advertise(handshake: dict[str, Any], handled: Iterable[Method[Any]]) -> None:
    """Add the capabilities of the methods that have handlers, under members that the user left out altogether."""
    given = set(handshake)
    for method in handled:
        for gate in method.gates:
            if gate.when is None and gate.grant and gate.needs.partition("/")[0] not in given:
                plant(handshake, gate.needs, True if gate.grant == "flag" else {})
