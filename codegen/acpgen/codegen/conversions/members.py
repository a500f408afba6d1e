"""Plans the function that converts one class to another, member by member."""

from dataclasses import dataclass, field, replace

from acpgen.codegen import names, python
from acpgen.codegen.conversions.expressions import Expressions, by_kind, choose, is_marker
from acpgen.codegen.conversions.pairing import Pairing, Place, classes_of
from acpgen.codegen.model import NULL, Api, Choice, Class, Field, Named, Type
from acpgen.codegen.python import literal

LOCALS = frozenset(
    {"cast", "context", "item", "key", "re", "replace", "source", "support", "v1", "v2", "value", "with_members"}
    | {"bool", "dict", "float", "int", "isinstance", "len", "list", "str", "tuple", "type", "v1_structs", "v2_structs"}
)
"""The names that a generated function uses for itself."""


@dataclass
class Step:
    """Works out one member ahead of the constructor call, and leaves it out if it cannot be expressed."""

    variable: str
    expression: str
    otherwise: str


@dataclass
class ClassFunction:
    name: str
    source: str
    target: str
    fallbacks: dict[str, str] = field(default_factory=dict)
    """The annotation of each keyword that gives a required member where the source has none."""
    losses: list[tuple[str, str]] = field(default_factory=list)
    """A test of whether something is set that is then left out, and its name."""
    steps: list[Step] = field(default_factory=list)
    result: str = ""
    only_here: list[str] = field(default_factory=list)
    """The source's members that the target lacks."""
    gaps: list[str] = field(default_factory=list)
    """The target's required members that the source never has, unless the overlay lists them as `supplied`."""


def _without_null(api: Api, type: Type) -> list[Type]:
    members = api.members(type)
    return [member for member in members if member != NULL] if NULL in members else [type]


def _may_be_none(api: Api, member: Field) -> bool:
    optional = not member.required and not member.patch and member.default is None
    return optional or member.nullable or NULL in api.members(member.type)


def _is_empty(member: Field) -> bool:
    """Whether an omitted member reads as an empty list or map. A default of `{}` may also stand for an object."""
    return member.default == [] or (member.default == {} and not isinstance(member.type, Named))


class MemberPlanner:
    """Fills in one `ClassFunction`."""

    def __init__(self, pairing: Pairing, expressions: Expressions, name: str, cls: Class, other: Class) -> None:
        self._pairing, self._expressions, self._cls, self._other = pairing, expressions, cls, other
        self._source, self._target = pairing.source, pairing.target
        self._here, self._there = f"v{self._source.version}", f"v{self._target.version}"
        self._pairs = pairing.members(cls, other)
        self._carried: list[Place] = []
        self._function = ClassFunction(name, f"{self._here}.{cls.name}", f"{self._there}.{other.name}")

    def plan(self) -> ClassFunction:
        cls, other, function = self._cls, self._other, self._function
        arguments = {each.name: text for each in other.fields.values() if (text := self._argument(each))}
        if cls.open and other.open:
            arguments["extra"] = "source.extra"
        for member in cls.fields.values():
            if Place(member) not in self._carried and member.wire not in other.constants:
                self._report(member)
        function.result = _call(function.target, arguments)
        if cls.open and not other.open:
            function.result = f"with_members({function.result}, source.extra)"
        for rule in (rule for rule in other.conditions if rule not in cls.conditions):
            listed = rule.when.values if isinstance(rule.when, Choice) and rule.key in other.fields else None
            name = other.fields[rule.key].name if listed else ""
            details = ", ".join(map(literal, (name, listed, self._target.version, cls.name)))
            function.result = f"support.checked({function.result}, {details})"
        return function

    def _argument(self, wanted: Field) -> str | None:
        """The expression for one member of the target, or None to leave it at its default."""
        origin = next((mine for mine, theirs in self._pairs if theirs == Place(wanted)), None)
        text = self._member(origin, wanted) if origin else None
        inner = [(mine, theirs) for mine, theirs in self._pairs if theirs.outer == wanted]
        if inner and (nested_class := inner[0][1].nested_class):
            parts = {theirs.field.name: part for mine, theirs in inner if (part := self._member(mine, theirs.field))}
            cls = f"{self._there}.{nested_class.name}"
            return _call("replace", parts, f"({text}) or {cls}()") if text else _call(cls, parts)
        if text or not wanted.required:
            return text
        if wanted.wire in self._cls.constants:
            return literal(self._cls.constants[wanted.wire])
        if self._obvious(wanted) is None and not self._pairing.listed("supplied", self._other, wanted):
            self._function.gaps.append(wanted.wire)
        return self._omitted(wanted)

    def _member(self, origin: Place, wanted: Field) -> str | None:
        member = origin.field
        what = f"{(origin.nested_class or self._cls).name}.{member.wire}"
        value = f"source.{origin.outer.name}.{member.name}" if origin.outer else f"source.{member.name}"
        essential = self._pairing.listed("essential", self._cls, member)
        converted = self._value(value, origin, wanted, what, skip=wanted.skip_invalid_items and not essential)
        if converted is None:
            return None
        self._carried.append(origin)
        cases = []
        if origin.outer and origin.nested_class:
            absent = f"not isinstance(source.{origin.outer.name}, {self._here}.{origin.nested_class.name})"
            cases.append((absent, self._omitted(wanted)))
        if member.patch:
            cases.append((f"{value} is UNSET", self._omitted(wanted)))
        if _may_be_none(self._source, member):
            cases.append((f"{value} is None", self._null(member, wanted, what)))
        if _is_empty(member) and not wanted.required and not (converted == value and wanted.default == member.default):
            cases.append((f"not {value}", self._omitted(wanted)))
        holds_others = any(theirs.outer == wanted for _, theirs in self._pairs)
        if (shared := python.shared_default(self._source, member)) and not (wanted.required or holds_others):
            cases.append((f"{value} == {self._here}.{shared.name}()", self._omitted(wanted)))
        if converted == value:
            cases = [(test, result) for test, result in cases if test != f"{value} is {result}"]
        text = choose(cases, converted)
        can_fail = any(sign in converted for sign in ("context)", "refuse(", "sized(", "reread("))
        if wanted.required or essential or not can_fail:
            return text
        variable = names.free(f"_{wanted.name}", {step.variable for step in self._function.steps})
        dropped = f"support.omit(context, {literal(f'a value of {what}')}, {self._omitted(wanted)})"
        self._function.steps.append(Step(variable, text, dropped))
        return variable

    def _value(self, value: str, origin: Place, wanted: Field, what: str, *, skip: bool) -> str | None:
        """Convert a member that is neither omitted nor null."""
        mine, theirs = _without_null(self._source, origin.field.type), _without_null(self._target, wanted.type)
        targets = classes_of(self._target, wanted.type)
        if by_kind(self._source, mine).keys() == {"boolean"} and is_marker(targets) and not wanted.required:
            return f"{self._there}.{targets[0].name}() if {value} else {self._omitted(wanted)}"
        if moved := {place.field.name: "None" for place, _ in self._pairs if place.outer == origin.field}:
            return self._expressions.convert(_call("replace", moved, value), mine, theirs, what)
        converted = self._expressions.convert(value, mine, theirs, what, skip=skip)
        plain = self._plain_case(value, origin.field, wanted) if converted and wanted.required else None
        return choose([plain], converted) if plain and converted else converted

    def _plain_case(self, value: str, member: Field, wanted: Field) -> tuple[str, str] | None:
        """A short cut for a union's first variant with no optional member set, such as plain text.

        The test covers every member of the variant, so a member that a later schema adds is never lost.
        """
        mine, theirs = classes_of(self._source, member.type), classes_of(self._target, wanted.type)
        other = self._pairing.variant(mine[0], mine, theirs) if len(mine) > 1 else None
        if other is None or other.open or other.conditions or mine[0].open:
            return None
        cls, tests, arguments = mine[0], [f"type({value}) is {self._here}.{mine[0].name}"], {}
        for each in cls.fields.values():
            same = other.fields.get(each.wire)
            kinds = by_kind(self._source, [each.type])
            if each.required and same and not (each.nullable or kinds.keys() & {"object", "list", "map"}):
                if kinds != by_kind(self._target, [same.type]):
                    return None
                arguments[same.name] = f"{value}.{each.name}"
            elif each.required or each.patch or each.default is not None:
                return None
            else:
                tests.append(f"{value}.{each.name} is None")
        if any(each.required and each.name not in arguments for each in other.fields.values()):
            return None
        return " and ".join(tests), _call(f"{self._there}.{other.name}", arguments)

    def _obvious(self, wanted: Field) -> str | None:
        """The value of a required member that goes without saying: null, nothing in a list, or the only choice."""
        kinds = by_kind(self._target, [wanted.type])
        if wanted.nullable or "null" in kinds:
            return "None"
        if kinds.keys() == {"map"} or (kinds.keys() == {"list"} and not kinds["list"][0].limits):
            return "{}" if "map" in kinds else "[]"
        only, *rest = self._target.members(wanted.type)
        return literal(only.values[0]) if isinstance(only, Choice) and len(only.values) == 1 and not rest else None

    def _omitted(self, wanted: Field) -> str:
        """What the target holds where the source says nothing."""
        if not wanted.required:
            shared = python.shared_default(self._target, wanted)
            if shared:
                return f"{self._there}_structs.{python.default_name(shared)}"
            return "UNSET" if wanted.patch else literal(wanted.default)
        if obvious := self._obvious(wanted):
            return obvious
        # A keyword must not hide a conversion, and those are named after types.
        types = [*self._source.classes, *(name for name in self._source.aliases if self._source.shapes(Named(name)))]
        keyword = names.free(wanted.name, LOCALS, {names.snake(name) for name in types})
        self._function.fallbacks[keyword] = self._expressions.hint(wanted.type)
        refusal = self._expressions.refusal(f"{self._cls.name} without {wanted.wire}")
        return f"{keyword} if {keyword} is not None else {refusal}"

    def _null(self, member: Field, wanted: Field, what: str) -> str:
        """What the target holds for a None, which clears a patch member and otherwise means that it is omitted."""
        snapshot = self._pairing.listed("snapshots", self._cls, member)
        if not (member.patch or snapshot) or wanted.required:
            return self._omitted(wanted)
        if (wanted.patch and _may_be_none(self._target, wanted)) or snapshot:
            return "None"
        cleared = self._pairing.facts.get("cleared", {})
        if isinstance(wanted.type, Named) and wanted.type.name in cleared:
            return literal(cleared[wanted.type.name])
        if self._obvious(replace(wanted, nullable=False)) == "[]":
            return "[]"
        return f"support.omit(context, {literal(f'the clearing of {what}')}, {self._omitted(wanted)})"

    def _report(self, member: Field) -> None:
        """Note a member of the source that is not carried, or is carried only in part."""
        losses, value, what = self._function.losses, f"source.{member.name}", f"{self._cls.name}.{member.wire}"
        inner = [place for place in self._carried if place.outer == member]
        if inner and (nested_class := inner[0].nested_class):
            is_nested = f"isinstance({value}, {self._here}.{nested_class.name})"
            losses.append((f"{value} is not None and not {is_nested}", f"a value of {what}"))
            for each in nested_class.fields.values():
                if all(place.field != each for place in inner):
                    test = self._is_set(f"{value}.{each.name}", each)
                    losses.append((f"{is_nested} and {test}", f"{nested_class.name}.{each.wire}"))
        elif not self._pairing.listed("supplied", self._cls, member):
            if not self._pairing.is_moved(self._cls, member):
                self._function.only_here.append(member.wire)
            losses.append((self._is_set(value, member), what))

    def _is_set(self, value: str, member: Field) -> str:
        if by_kind(self._source, [member.type]).keys() <= {"list", "map"} or member.default is False:
            return value
        if shared := python.shared_default(self._source, member):
            return f"{value} != {self._here}.{shared.name}()"
        if member.default is not None:
            return f"{value} != {literal(member.default)}"
        return f"{value} is not None" + f" and {value} is not UNSET" * member.patch


def _call(function: str, keywords: dict[str, str], *first: str) -> str:
    return f"{function}({', '.join([*first, *(f'{name}={text}' for name, text in keywords.items())])})"
