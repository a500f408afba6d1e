"""Finds a schema's methods, from its `x-methods` table and from the `x-method` of each definition."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping

from acpgen.codegen import names, schema
from acpgen.codegen.model import GenerateError, Method
from acpgen.codegen.schema import Node

_SIDES = ("agent", "client", "both", "protocol", "proxy")
_ROLES = {"Request": "request", "Response": "result", "Notification": "notification"}
Roles = dict[tuple[str, str], dict[str, str]]


def find(root: Node, nodes: Mapping[str, Node], types: Mapping[str, str], known: Container[str]) -> list[Method]:
    """`known` holds the wire names that are surely the protocol's own."""
    table: Roles = defaultdict(dict)
    for side, wire, role, name in listed(root):
        if name not in nodes:
            raise GenerateError(f"x-methods refers to {name!r}, which is not defined")
        table[wire, side][role] = name
    placed = {name for roles in table.values() for name in roles.values()}
    for name, node in nodes.items():
        if "x-method" in node and name not in placed:
            role = next((role for suffix, role in _ROLES.items() if name.endswith(suffix)), "")
            if not role or table[node["x-method"], node.get("x-side", "")].setdefault(role, name) != name:
                raise GenerateError(
                    f"in the definition {name!r}: a method has at most one type each whose name ends in "
                    "Request, Response and Notification"
                )
    methods = []
    for (wire, side), roles in sorted(table.items()):
        where = f"in the definition {min(roles.values())!r}"
        if side not in _SIDES:
            raise GenerateError(f"{where}: x-side must be one of {', '.join(_SIDES)}")
        if ("request" in roles) != ("result" in roles):
            raise GenerateError(f"{where}: the method {wire!r} needs both a request and a response")
        for role in ("request", "notification"):
            if role in roles:
                result = types[roles["result"]] if role == "request" else None
                summary = nodes[roles[role]].get("description", "")
                methods.append(Method(wire, side, types[roles[role]], result, summary=summary))
    return _named(methods, known)


def listed(root: Node) -> Iterator[tuple[str, str, str, str]]:
    """Each side, wire name, role and definition in the `x-methods` table."""
    try:
        for side, methods in root.get("x-methods", {}).items():
            for wire, roles in methods.items():
                for role, pointer in roles.items():
                    if role not in _ROLES.values():
                        raise GenerateError(f"x-methods gives {wire!r} a {role!r}, which is not supported")
                    yield side, wire, role, schema.target(pointer)
    except AttributeError:
        raise GenerateError("x-methods must map sides to methods, and those to references") from None


def _named(found: list[Method], known: Container[str]) -> list[Method]:
    """Join what both sides handle alike, and name each method after its wire name."""
    methods: dict[tuple[str, str, str | None], Method] = {}
    for method in found:
        first = methods.setdefault((method.wire, method.params, method.result), method)
        if {first.side, method.side} == {"agent", "client"}:
            first.side = "both"
    requests = Counter(method.wire for method in methods.values() if method.result)
    taken: set[str] = set()
    # The protocol's own methods come before extensions that would have the same name.
    for method in sorted(methods.values(), key=lambda m: (m.wire not in known, m.wire.startswith("_"), m.wire)):
        suffix = "_notification" if method.result is None and requests[method.wire] else ""
        method.name = names.free(names.snake(method.wire) + suffix, names.RESERVED_METHODS, taken)
        taken.add(method.name)
    return list(methods.values())
