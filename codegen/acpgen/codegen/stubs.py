"""Plans the method table, the handler bases and the callers, which are the same in both flavours."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from acpgen.codegen import names, python
from acpgen.codegen.glossary import Glossary, gate_text
from acpgen.codegen.model import Api, Field, Gate, ListOf, MapOf, Method, Named, Type
from acpgen.codegen.python import literal

DIRECTIONS = {
    "agent": "client to agent",
    "client": "agent to client",
    "both": "either way",
    "protocol": "either way",
    "proxy": "between a conductor and a proxy",
}


@dataclass
class MethodView:
    name: str
    constant: str
    params: str
    result: str | None
    descriptor: str
    arguments: str
    doc: str
    caller_doc: str
    """`doc`, and what each keyword means."""
    keywords: list[str]
    """The caller's parameters after `self`."""
    build: str
    """The params, made from those."""
    returns: str
    """What a handler returns."""


@dataclass
class RoleView:
    """A handler base, and the caller through which the other side reaches it."""

    name: str
    base: str
    caller_base: str
    peer: str
    peer_caller: str
    doc: str
    methods: list[MethodView]
    inherits: str = ""


def _gates(gates: list[Gate]) -> str:
    def text(gate: Gate) -> str:
        options = [f"{key}={literal(value)}" for key, value in vars(gate).items() if value and key != "needs"]
        return f"Gate({', '.join([literal(gate.needs), *options, f'text={literal(gate_text(gate))}'])})"

    return f"[{', '.join(map(text, gates))}]"


def gate_facts(method: Method) -> list[str]:
    """A sentence for each gate, those on the whole method first."""
    clauses = [gate_text(gate) for gate in sorted(method.gates, key=lambda gate: gate.when is not None)]
    clauses += [f"in the result, {gate_text(gate)}" for gate in method.result_gates]
    return [f"{clause[0].upper()}{clause[1:]}." for clause in clauses]


def _arguments(api: Api, method: Method) -> dict[str, str]:
    """What each of a caller's parameters means."""
    glossary = Glossary(api)
    cls, members = api.only_class(Named(method.params)), keyword_fields(api, method)
    if cls is None or members is None:
        meaning = glossary.of_class(cls) if cls else glossary.of_alias(api.aliases[method.params])
        return {"params": meaning} if meaning else {}
    return {member.name: glossary.of_field(cls, member) for member in members}


def _arguments_section(arguments: dict[str, str]) -> str:
    lines = [f"    {name}: {' '.join(meaning.split())}" for name, meaning in arguments.items()]
    return "\n".join(["Args:", *lines]) if lines else ""


def keyword(api: Api, member: Field, name: str, abstract: Container[str]) -> tuple[str, str]:
    """A caller's parameter for a field, and the argument that it gives the field."""
    hint, default = python.field_annotation(api, member, limits=False, abstract=abstract), python.default(api, member)
    if python.is_filled(member):
        return f"{name}: {hint} | None = None", f"{member.name}={default} if {name} is None else {name}"
    if default in ("[]", "{}"):
        return f"{name}: {hint.removesuffix(' | None')} | None = None", f"{member.name}={name} or {default}"
    return f"{name}: {hint}" + ("" if default is None else f" = {default}"), f"{member.name}={name}"


def keyword_fields(api: Api, method: Method) -> list[Field] | None:
    """The fields that a caller takes as keywords. None if it must take the params whole."""
    cls = api.only_class(Named(method.params))
    whole = cls is None or cls.open or any(member.patch for member in cls.fields.values())
    return None if cls is None or whole else list(cls.fields.values())


def method_view(api: Api, method: Method, abstract: Container[str] = ()) -> MethodView:
    facts: dict[str, Any] = {"side": method.side, "handler": method.name, "opens": method.opens}
    facts |= {"variant": method.variant, "urgent": method.urgent}
    options = [f"{key}={literal(value)}" for key, value in facts.items() if value]
    options += [f"{key}={_gates(gates)}" for key in ("gates", "result_gates") if (gates := getattr(method, key))]
    types = [method.params, *filter(None, [method.result])]
    kind = "Request" if method.result else "Notification"
    members = keyword_fields(api, method)
    pairs = [keyword(api, member, member.name, abstract) for member in members or ()]
    result = api.only_class(Named(method.result)) if method.result else None
    optional = result and not result.constants and not any(member.required for member in result.fields.values())
    doc = [
        method.summary,
        f"`{method.wire}`: a {kind.lower()}, {DIRECTIONS[method.side]}.",
        "\n".join(f"- {fact}" for fact in gate_facts(method)),
        method.link,
    ]
    return MethodView(
        method.name,
        names.free(method.name.upper(), names.RESERVED_TYPES, api.classes, api.aliases),
        method.params,
        method.result,
        kind,
        ", ".join([literal(method.wire), *types, *options]),
        python.docstring(*doc, indent=8),
        python.docstring(*doc, _arguments_section(_arguments(api, method)), indent=8),
        [f"params: {method.params}"] if members is None else ["*"] * bool(pairs) + [pair[0] for pair in pairs],
        "params" if members is None else f"{method.params}({', '.join(pair[1] for pair in pairs)})",
        f"{method.result} | None" if optional else method.result or "None",
    )


def roles(api: Api, views: list[MethodView], handshake: MethodView) -> list[RoleView]:
    def handled(*sides: str, opens: bool = True) -> list[MethodView]:
        return [v for m, v in zip(api.methods, views, strict=True) if m.side in sides and (opens or not m.opens)]

    agent = RoleView(
        "Agent",
        "Handler[ClientCaller]",
        f"Caller[{handshake.result}]",
        "client",
        "ClientCaller",
        "Subclass this and define the methods that your agent handles. A request for any other gets -32601.",
        handled("agent", "both"),
    )
    client = RoleView(
        "Client",
        "Handler[AgentCaller]",
        f"Caller[{handshake.params}]",
        "agent",
        "AgentCaller",
        "Subclass this and define the methods that your client handles. A request for any other gets -32601.",
        handled("client", "both"),
    )
    found = [agent, client]
    if handled("proxy"):
        doc = "An agent that can also run as a proxy, with a conductor as its client."
        found.append(RoleView("Proxy", "Agent", "AgentCaller", "client", "ConductorCaller", doc, handled("proxy")))
        doc = "A client that runs a proxy, and passes its messages on to the successor."
        forwarded = handled("proxy", opens=False)
        found.append(RoleView("Conductor", "Client", "ClientCaller", "agent", "ProxyCaller", doc, forwarded))
        found[2].inherits, found[3].inherits = "Agent", "Client"
    return found


def offer(api: Api, method: Method, abstract: Container[str]) -> tuple[list[str], str]:
    """The keywords of `offer`, and the handshake params made from them."""
    members = keyword_fields(api, method)
    if members is None:
        return [f"params: {method.params}"], "params"
    taken = [member.name for member in members]
    pairs = [
        ("", f"{member.name}=PROTOCOL_VERSION")
        if member.wire == "protocolVersion"
        else keyword(api, member, names.free("client", taken) if member.name == "client" else member.name, abstract)
        for member in members
    ]
    return [pair[0] for pair in pairs if pair[0]], f"{method.params}({', '.join(pair[1] for pair in pairs)})"


def offer_doc(api: Api, method: Method) -> str:
    arguments = {name: text for name, text in _arguments(api, method).items() if name != "protocol_version"}
    return python.docstring(
        f"A client and its half of `initialize` in ACP v{api.version}, for `acpgen.rpc.negotiate`.",
        _arguments_section(arguments | {"client": "Handles what the agent sends. None handles nothing."}),
    )


def bindings(api: Api) -> dict[str, str]:
    """The arguments of `Bindings` that come from the overlay."""
    routing = [
        f"{kind}={literal(wires) if isinstance(wires, dict) else f'frozenset({literal(sorted(wires))})'}"
        for kind, wires in api.routing.items()
        if wires
    ]
    extras = {"from_newer": api.from_newer, "stand_ins": api.stand_ins}
    return {"routing": f"Routing({', '.join(routing)})"} | {k: literal(v) for k, v in extras.items() if v}


def attribute_path(api: Api, type: Type, dotted: object) -> tuple[str, ...]:
    """A dotted path of wire names, from `x-state` or `x-scope`, as attribute names."""
    types, path = [type], []
    for step in str(dotted).split("."):
        found = [s.fields[step] for each in types for s in api.shapes(each) if step in s.fields]
        path.append(found[0].name if found else names.snake(step))
        types = [member.type for member in found if not isinstance(member.type, ListOf | MapOf)]
    return tuple(path)


def state(api: Api) -> tuple[dict[str, list[str]], dict[str, str]]:
    """By class, the arguments of each `Effect` in `x-state`, and the paths in `x-scope`."""
    effects: dict[str, list[str]] = {}
    scopes = {}
    for name, cls in api.classes.items():
        if cls.state is not None:
            effects[name] = [
                ", ".join(
                    [literal(scope), literal(str(effect["action"])), literal(names.snake(str(effect["target"])))]
                    + [
                        f"{key}={literal(attribute_path(api, Named(name), effect[key]))}"
                        for key in ("id", "field", "value")
                        if key in effect
                    ]
                )
                for scope, listed in cls.state.items()
                for effect in listed
            ]
        if cls.scope is not None:
            paths = {k: tuple(attribute_path(api, Named(name), p) for p in v) for k, v in cls.scope.items()}
            scopes[name] = literal({names.snake(key): value for key, value in paths.items()})
    return effects, scopes
