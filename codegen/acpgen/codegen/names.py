"""Python names for whatever a schema calls things. Only ASCII letters, digits and `_` get through."""

import builtins
import keyword
import re
from collections.abc import Container, Iterable, Mapping


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BUILTINS = _set("bool dict float int str")

# What the generated modules import or define beside the types. mypy takes a later `Warning` for the builtin.
RESERVED_TYPES = frozenset(dir(builtins)) | _set(
    """Agent AgentCaller Annotated Any BINDINGS Bindings Caller ClassVar Client ClientCaller
    Code Conductor ConductorCaller ConfigDict Effect Field Final FrozenModel Gate Handler Int32 Limits Literal METHODS
    Mapping Meta Model Notification Offer OpenModel PIN Proxy ProxyCaller PydanticModel RULES Request Routing RpcError
    Rules Sequence Transport TypeAlias TypeAliasType UInt UInt16 UInt32 UNSET Union UnsetType Optional EFFECTS SCOPES
    Opening Unlisted"""
)
# What a field would hide in a class body or a stub, in either flavour.
RESERVED_FIELDS = _BUILTINS | _set(
    """acp_known acp_native acp_shallow acp_struct_class acp_tag cast construct copy extra from_orm from_struct json
    methods model_computed_fields model_config model_construct model_copy model_dump model_dump_json model_extra
    model_fields model_fields_set model_json_schema model_parametrized_name model_post_init model_rebuild model_validate
    model_validate_json model_validate_strings mro msgspec parse_file parse_obj parse_raw register schema schema_json
    self to_struct update_forward_refs validate"""
)
RESERVED_METHODS = _BUILTINS | _set(
    """aclose acp_attach acp_bindings acp_caller acp_methods acp_peer acp_routes agent bindings call call_raw client
    connection handshake list methods notify on_close on_undecodable supports unhandled"""
)


def _words(text: str) -> list[str]:
    return re.findall(r"[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z0-9]+", text)


def snake(text: str) -> str:
    name = "_".join(_words(text)).lower() or "unnamed"
    return f"x_{name}" if name[0].isdigit() else name


def pascal(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in _words(text)) or "Unnamed"
    return f"X{name}" if name[0].isdigit() else name


def is_camel(name: str, wire: str) -> bool:
    """Whether msgspec's `rename="camel"` surely turns `name` into `wire`."""
    first, *rest = parts = name.split("_")
    return all(part.isalpha() for part in parts) and first + "".join(part.title() for part in rest) == wire


def free(name: str, *taken: Container[str]) -> str:
    while keyword.iskeyword(name) or any(name in names for names in taken):
        name += "_"
    return name


def attributes(wires: Iterable[str], settled: Mapping[str, str], reserved: Container[str] = ()) -> dict[str, str]:
    """A distinct attribute for each wire name. Where two collide, the protocol's own spelling keeps the plain one."""
    names = dict(settled)
    for wire in sorted(set(wires) - set(names), key=lambda w: (w != "_meta", not is_camel(snake(w), w), w)):
        names[wire] = free(snake(wire), RESERVED_FIELDS, reserved, names.values())
    return names
