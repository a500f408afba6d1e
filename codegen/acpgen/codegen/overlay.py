"""The facts that a schema lacks, from `schema/overlay.toml`. What matches nothing is left out and reported."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from acpgen.codegen import data_files
from acpgen.codegen.model import Api, Choice, Class, Gate, GenerateError, Method, Named, Type
from acpgen.codegen.schema import Node


@dataclass(frozen=True)
class Overlay:
    """One protocol version's part of the overlay."""

    facts: Mapping[str, Any]

    @classmethod
    def load(cls, version: int) -> "Overlay":
        whole = data_files.table("overlay")
        return cls(_joined(whole["all"], whole.get(f"v{version}", {})))

    @property
    def patches(self) -> list[str]:
        return list(self.facts.get("patches", ()))

    @property
    def closed(self) -> list[str]:
        return list(self.facts.get("closed", ()))

    @property
    def empty(self) -> list[str]:
        return list(self.facts.get("empty", ()))

    @property
    def names(self) -> dict[str, str]:
        return dict(self.facts.get("names", {}))

    @property
    def summaries(self) -> dict[str, list[str]]:
        return dict(self.facts.get("summaries", {}))

    def apply(self, api: Api, types: Collection[str]) -> None:
        def found(kind: str, wires: Collection[str]) -> list[Method]:
            api.unmatched += [f"{kind} {wire}" for wire in wires if all(m.wire != wire for m in api.methods)]
            return [method for method in api.methods if method.wire in wires]

        listed = [*self.patches, *self.closed, *self.empty, *self.names]
        api.unmatched += [f"type {name}" for name in listed if name not in types]
        for method in found("summary of", self.summaries):
            summary, page = self.summaries[method.wire]
            method.summary = method.summary or summary
            method.link = self.facts["spec"] + page if page and "spec" in self.facts else ""
        for method in found("urgent", self.facts.get("urgent", ())):
            method.urgent = method.result is None
        for method in found("opens", self.facts.get("opens", ())):
            method.opens = method.result is not None
        for entry in self.facts.get("gates", ()):
            for method in found(f"gate {entry['needs']} on", entry["methods"]):
                _add_gate(api, method, entry)
        for kind, wires in self.facts.get("routing", {}).items():
            kept = [method.wire for method in found(f"routing {kind}", wires)]
            api.routing[kind] = {wire: wires[wire] for wire in kept} if isinstance(wires, dict) else kept
        for method in found("routing announces_child", api.routing.get("announces_child", ())):
            if not selects(api, method.params, api.routing["announces_child"][method.wire]):
                api.unmatched.append(f"routing announces_child {method.wire}")
                del api.routing["announces_child"][method.wire]
        self._negotiation(api)

    def _negotiation(self, api: Api) -> None:
        def exists(kind: str, path: str) -> bool:
            if not (hit := bool(handshake and selects(api, handshake.params, path))):
                api.unmatched.append(f"{kind} {path}")
            return hit

        handshake = opening(api)
        api.from_newer = [(a, b, how) for a, b, how in self.facts.get("from_newer", ()) if exists("from_newer", b)]
        api.stand_ins = {
            key: value for key, value in self.facts.get("stand_ins", {}).items() if exists("stand_in", key)
        }


def bridge() -> dict[str, Any]:
    """The part of the overlay that says how v1 and v2 correspond."""
    return dict(data_files.table("overlay")["bridge"])


def tolerated() -> list[str]:
    """Patterns for the names that the toolkit can go without."""
    return list(data_files.table("overlay")["toolkit"]["tolerates"])


def version_of(root: Node, given: int | None = None) -> int:
    """A schema's protocol version. The file does not state it, so it is told from the methods of one version only.

    A schema with none of those is of version `given`, or else 1. Raises GenerateError if they contradict `given`.
    """
    wires = [node.get("x-method") for node in root["$defs"].values() if isinstance(node, dict)]
    known = {
        int(name[1:]): set(part["summaries"])
        for name, part in data_files.table("overlay").items()
        if re.fullmatch(r"v\d+", name)
    }
    shared = set.intersection(*known.values())
    found = {version: sorted(wire for wire in own - shared if wire in wires) for version, own in known.items()}
    shares = {version: len(found[version]) / len(known[version] - shared) for version in known}
    best = max(shares, key=shares.__getitem__)
    # A team's schema may borrow some methods from the other version, so a close second is no contradiction.
    if given is not None and shares.get(given, 0) < shares[best] / 2:
        examples = " and ".join(found[best][:2])
        raise GenerateError(f"--protocol {given} contradicts the schema, which has ACP v{best}'s {examples}")
    return given or best


def _joined(shared: Any, own: Any) -> Any:
    if isinstance(own, dict):
        return shared | {key: _joined(shared[key], value) if key in shared else value for key, value in own.items()}
    return shared + own


def opening(api: Api) -> Method | None:
    """The handshake of a plain client and agent."""
    return next((method for method in api.methods if method.opens and method.side == "agent"), None)


def _add_gate(api: Api, method: Method, entry: Mapping[str, Any]) -> None:
    gate = Gate(entry["needs"], entry.get("when"), entry.get("grant"), entry.get("optional", False))
    on_result = entry.get("result", False)
    handshake = opening(api)
    # The receiver is the side that handles the method, or for a result the other one.
    to_agent = (method.side == "agent") != on_result
    advert = handshake and (handshake.result if to_agent else handshake.params)
    message = method.result if on_result else method.params
    if not (advert and message and selects(api, advert, gate.needs) and selects(api, message, gate.when or "")):
        api.unmatched.append(f"gate {gate.needs} on {method.wire}" + (f" when {gate.when}" if gate.when else ""))
        return
    (method.result_gates if on_result else method.gates).append(gate)
    if "variant" in entry:
        method.variant = api.shapes(Named(message))[0].fields[entry["variant"]].name


def selects(api: Api, type: str, selector: str) -> bool:
    """Whether some value of a type could satisfy a selector (see `acpgen.rpc.method.Gate`)."""
    types: list[Type] = [Named(type)]
    for step in filter(None, selector.split("/")):
        key, test, text = re.split("(!?=)", step, maxsplit=1) if "=" in step else (step, "", "")
        shapes = [shape for each in types for shape in api.shapes(each)]
        if not test:
            types = [shape.fields[key].type for shape in shapes if key in shape.fields]
        elif test == "=":
            types = [Named(shape.name) for shape in shapes if _can_be(api, shape, key, text)]
        else:
            types = [Named(shape.name) for shape in shapes if shape.constants.get(key) != text]
    return bool(types)


def _can_be(api: Api, shape: Class, key: str, text: str) -> bool:
    if key not in shape.fields:
        return shape.constants.get(key) == text
    members = api.members(shape.fields[key].type)
    return text.startswith("$") or any(isinstance(member, Choice) and text in member.values for member in members)
