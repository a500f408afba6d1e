"""From a schema to the model: every decision about names, bases and defaults is made here."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from acpgen.codegen import defaults, methods, names, schema
from acpgen.codegen.model import (
    Alias,
    Api,
    Class,
    GenerateError,
    ListOf,
    MapOf,
    Named,
    Nullable,
    Type,
    inside,
    named_in,
)
from acpgen.codegen.objects import Objects
from acpgen.codegen.overlay import Overlay
from acpgen.codegen.values import Definitions

BARE = "Fields"
"""Ends the name of a type's untagged form, where the type is both a variant and used on its own."""


def normalise(root: schema.Node, version: int, overlay: Overlay | None = None) -> Api:
    """Raises GenerateError, naming the definition, on any construct that is not understood."""
    overlay = overlay or Overlay.load(version)
    nodes = {}
    for name, node in sorted(root["$defs"].items()):
        with inside(name):
            if not isinstance(node, dict) and node is not True:
                raise GenerateError("it is not a schema")
            nodes[name] = schema.rewrite({} if node is True else node, schema.vet)
            schema.refuse(nodes[name], schema.REPAIRS, "except on a property")
            if schema.is_any_json(name, nodes[name]):
                nodes[name] = {key: value for key, value in nodes[name].items() if key not in schema.UNIONS}
    defs = Definitions(dict(nodes))
    objects = Objects(defs, overlay.patches, overlay.closed, overlay.empty)
    for name in nodes:
        with inside(name):
            objects.survey(name)
    objects.standalone.update(defs.resolve(name) for *_, name in methods.listed(root) if name in nodes)
    classes, aliases, exact = _collect(defs, objects)
    api = _rename(version, classes, aliases, exact, overlay.names)
    api.definitions = {name: api.definitions[name] for name in nodes}
    _settle_fields(api)
    _order(api)
    api.methods = methods.find(root, nodes, api.definitions, overlay.summaries)
    overlay.apply(api, {*nodes, *classes, *aliases})
    return api


def _collect(defs: Definitions, objects: Objects) -> tuple[dict[str, Class], dict[str, Alias], dict[str, str]]:
    """Every class and alias, and which of them a reference to each definition means."""
    shapes: dict[str, list[Class]] = {}
    aliases: dict[str, Alias] = {}
    while pending := [name for name in defs.nodes if name not in shapes and name not in aliases]:
        for name in pending:
            node = defs[name]
            with defs.reading(name):
                if defs.is_object(node) and not schema.only_ref(node):
                    shapes[name] = objects.classes(name)
                else:
                    aliases[name] = Alias(name, defs.members(node, name), node.get("description", ""))
    # A name ends up with the outermost variant that borrowed it.
    classes = {each.name: each for name in shapes if not objects.lends_name(name) for each in shapes[name]}
    exact = {name: name for name in defs.nodes}
    borrowed = {name for name, found in shapes.items() if any(classes.get(each.name, each) != each for each in found)}
    based: set[str] = set()
    # Where a union and its variant both stand alone, the union's form is the nearer base.
    for name, found in sorted(shapes.items(), key=lambda item: -len(item[1])):
        forms = {name: found}
        if name in objects.standalone and name in borrowed:
            exact[name] = names.free(name + BARE, defs.taken, classes)
            bare = [replace(each, name=names.free(each.name + BARE, defs.taken, classes)) for each in found]
            forms[exact[name]] = bare
            for each, base in zip(found, bare, strict=True):
                classes[base.name] = base
                if each.name not in based:
                    classes[each.name] = replace(classes.get(each.name, each), base=base.name)
                    based.add(each.name)
        for alias, members in forms.items():
            for each in members:
                classes.setdefault(each.name, each)
            if [each.name for each in members] != [alias]:
                union = tuple(Named(each.name) for each in members)
                aliases[alias] = Alias(alias, union, defs[name].get("description", ""))
    for plain in aliases.values():
        if plain.name not in shapes and plain.name in exact:
            plain.members = tuple(_retarget(member, exact.__getitem__) for member in plain.members)
    return {name: _retargeted(each, exact.__getitem__) for name, each in classes.items()}, aliases, exact


def _retarget(type: Type, rename: Callable[[str], str]) -> Type:
    if isinstance(type, Named):
        return Named(rename(type.name))
    return replace(type, item=_retarget(type.item, rename)) if isinstance(type, ListOf | MapOf | Nullable) else type


def _retargeted(cls: Class, rename: Callable[[str], str]) -> Class:
    return replace(
        cls,
        fields={wire: replace(field, type=_retarget(field.type, rename)) for wire, field in cls.fields.items()},
        conditions=tuple(
            replace(each, when=_retarget(each.when, rename), then=_retarget(each.then, rename))
            for each in cls.conditions
        ),
    )


def _rename(
    version: int, classes: dict[str, Class], aliases: dict[str, Alias], exact: dict[str, str], better: Mapping[str, str]
) -> Api:
    """Give every type its Python name. One that is already a good name keeps it."""
    final: dict[str, str] = {}
    taken: set[str] = set()
    every = {*classes, *aliases}
    for name in sorted(every, key=lambda name: (names.pascal(name) != name, name)):
        wanted = better[name] if name in better and better[name] not in every else names.pascal(name)
        final[name] = names.free(wanted, names.RESERVED_TYPES, taken)
        taken.add(final[name])
    rename = final.__getitem__
    return Api(
        version,
        {
            final[name]: replace(_retargeted(each, rename), name=final[name], base=final.get(each.base or ""))
            for name, each in classes.items()
        },
        {
            final[name]: replace(each, name=final[name], members=tuple(_retarget(m, rename) for m in each.members))
            for name, each in aliases.items()
        },
        {name: final[meant] for name, meant in exact.items()},
    )


def _settle_fields(api: Api) -> None:
    try:
        graph = {
            name: sorted(n for m in api.aliases[name].members for n in named_in(m)) for name in sorted(api.aliases)
        }
        api.aliases = {name: api.aliases[name] for name in TopologicalSorter(graph).static_order() if name in graph}
    except CycleError as error:
        raise GenerateError(f"in the definition {error.args[1][0]!r}: only an object may contain itself") from None
    for cls in api.classes.values():
        base = api.classes.get(cls.base or "")
        if base and (base.open != cls.open or any(cls.fields.get(k) != f for k, f in base.fields.items())):
            cls.base = None
    omitted = {name: {k: defaults.of(api, f) for k, f in cls.fields.items()} for name, cls in api.classes.items()}
    for cls in api.classes.values():
        spelt = _attributes(api, cls)
        cls.tag_names = {key: spelt[key] for key in cls.constants}
        ordered = sorted(cls.fields.values(), key=lambda field: (not field.required, field.wire == "_meta"))
        cls.fields = {f.wire: replace(f, name=spelt[f.wire], default=omitted[cls.name][f.wire]) for f in ordered}


def _attributes(api: Api, cls: Class) -> dict[str, str]:
    inherited = _attributes(api, api.classes[cls.base]) if cls.base else {}
    # datamodel-code-generator renames a `list` that is one.
    own = [field.type for field in cls.fields.values() if names.snake(field.wire) == "list"]
    is_list = any(isinstance(member, ListOf | MapOf) for type in own for member in api.members(type))
    return names.attributes([*cls.constants, *cls.fields], inherited, ["list"] * is_list)


def _order(api: Api) -> None:
    """Put classes in alphabetical order, but each after its base and its defaults."""
    ordered: dict[str, Class] = {}

    def place(cls: Class) -> None:
        needed = [api.only_class(field.type) for field in cls.fields.values() if field.default == {}]
        for other in [api.classes.get(cls.base or ""), *needed]:
            if other and other.name not in ordered:
                place(other)
        ordered[cls.name] = cls

    for name in sorted(api.classes):
        place(api.classes[name])
    api.classes = ordered
