"""The Python expression that converts a value of one type to another. It raises CannotExpress where it must."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from acpgen.codegen.conversions.pairing import Pairing
from acpgen.codegen.model import ANY, NULL, Api, Choice, Class, Limits, ListOf, MapOf, Named, Scalar, Type
from acpgen.codegen.python import literal

FunctionFor = Callable[[Sequence[Class], Sequence[Class]], str | None]
"""Names the function that converts any of some classes to one of some others, if there can be one."""

_KINDS = {str: "string", int: "integer", bool: "boolean"}
_HINTS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "any": "Any"}
# Objects come last, as they are what remains. A boolean is tested before an integer, because to Python it is one.
_KIND_TESTS = {
    "null": "{} is None",
    "string": "isinstance({}, str)",
    "boolean": "isinstance({}, bool)",
    "integer": "isinstance({}, int)",
    "number": "isinstance({}, int | float)",
    "list": "isinstance({}, list | tuple)",
    "map": "isinstance({}, dict)",
    "object": "",
}
_LIMIT_TESTS = {
    "minimum": "{0} >= {1}",
    "maximum": "{0} <= {1}",
    "exclusiveMinimum": "{0} > {1}",
    "exclusiveMaximum": "{0} < {1}",
    "minLength": "len({0}) >= {1}",
    "maxLength": "len({0}) <= {1}",
    "pattern": "re.search({1}, {0})",
}


def by_kind(api: Api, types: Sequence[Type]) -> dict[str, list[Any]]:
    """The alternatives of some types, grouped by their kind of JSON value."""
    groups: dict[str, list[Any]] = {}
    for member in dict.fromkeys(member for type in types for member in api.members(type)):
        if isinstance(member, Choice):
            for value in member.values:
                groups.setdefault(_KINDS[type(value)], []).append(Choice((value,)))
        else:
            kinds: dict[type, str] = {Named: "object", ListOf: "list", MapOf: "map"}
            groups.setdefault(member.kind if isinstance(member, Scalar) else kinds[type(member)], []).append(member)
    return groups


def choose(cases: Sequence[tuple[str, str]], otherwise: str) -> str:
    """A conditional expression from tests and their results. Tests that would change nothing are dropped."""
    for result, alike in groupby(reversed(cases), key=lambda case: case[1]):
        test = " or ".join(reversed([test for test, _ in alike]))
        if result != otherwise:
            otherwise = f"{f'({result})' if ' if ' in result else result} if {test} else {otherwise}"
    return otherwise


class Expressions:
    def __init__(self, pairing: Pairing, function_for: FunctionFor) -> None:
        self._source, self._target, self._facts = pairing.source, pairing.target, pairing.facts
        self._function_for = function_for
        self._package = f"v{pairing.target.version}"

    def refusal(self, what: str) -> str:
        return f"support.refuse({self._target.version}, {literal(what)})"

    def convert(
        self, value: str, mine: Sequence[Type], theirs: Sequence[Type], what: str, *, skip: bool = False
    ) -> str | None:
        """Convert `value` from any of `mine` to one of `theirs`. None if the types have no value in common.

        `what` names the member in messages. With `skip`, a list leaves out the items that cannot be expressed.
        """
        have, want = by_kind(self._source, mine), by_kind(self._target, theirs)
        if "any" in want:
            return value
        if "any" in have:
            hint = " | ".join(map(self.hint, theirs))
            return f"support.reread({value}, {hint}, {self._target.version}, {literal(what)})"
        results: dict[str, str | None] = {}
        for kind in (kind for kind in _KIND_TESTS if kind in have):
            if kind == "object":
                results[kind] = self._object(value, have[kind], want, what)
            elif kind == "list":
                results[kind] = self._list(value, have[kind], want, what, skip)
            elif kind == "map":
                results[kind] = self._map(value, have[kind], want, what)
            else:
                fitting = want.get(kind, []) + (want.get("number", []) if kind == "integer" else [])
                results[kind] = self._scalar(value, have[kind], fitting, self._nearest(mine), what)
        if not any(results.values()):
            return None
        refusal = self.refusal(f"this value of {what}")
        *cases, last = [(_KIND_TESTS[kind].format(value), result or refusal) for kind, result in results.items()]
        return choose(cases, last[1])

    def _nearest(self, types: Sequence[Type]) -> dict[str, str]:
        tables = self._facts.get("nearest", {})
        return {k: v for type in types if isinstance(type, Named) for k, v in tables.get(type.name, {}).items()}

    def hint(self, type: Type) -> str:
        if isinstance(type, Named):
            return f"{self._package}.{type.name}"
        if isinstance(type, Choice):
            return f"Literal[{', '.join(map(literal, type.values))}]"
        if isinstance(type, Scalar):
            return _HINTS[type.kind]
        form = {ListOf: "list[{}]", MapOf: "dict[str, {}]"}.get(type.__class__, "{} | None")
        return form.format(self.hint(type.item))

    def _scalar(self, value: str, have: list[Any], want: list[Any], nearest: dict[str, str], what: str) -> str | None:
        if not want:
            return None
        ranges = [each.limits for each in want if isinstance(each, Scalar)]
        listed = [each.values[0] for each in want if isinstance(each, Choice)]
        if () in ranges or all(each in want for each in have):
            return value
        tests = [f"{value} in {{{', '.join(map(literal, listed))}}}"] if listed else []
        for limits in ranges:
            needed = [limit for limit in limits if not all(_keeps(each, limit) for each in have)]
            if not needed:
                return value
            tests.append(" and ".join(_LIMIT_TESTS[key].format(value, literal(limit)) for key, limit in needed))
        cases = [(f"{value} == {literal(old)}", literal(new)) for old, new in nearest.items() if new in listed]
        return choose([(" or ".join(tests), value), *cases], self.refusal(f"this value of {what}"))

    def _object(self, value: str, have: list[Named], want: dict[str, list[Any]], what: str) -> str | None:
        mine = [self._source.classes[each.name] for each in have]
        if "object" in want:
            function = self._function_for(mine, [self._target.classes[each.name] for each in want["object"]])
            return f"{function or 'support.unmatched'}({value}, context)"
        if "boolean" in want and is_marker(mine):
            return f"support.as_flag({value}, context, {literal(what)})"
        return None

    def _list(self, value: str, have: list[ListOf], want: dict[str, list[Any]], what: str, skip: bool) -> str | None:
        mine = [each.item for each in have]
        if "list" not in want:
            named = "map" in want and _named_values(self._source, mine, [each.item for each in want["map"]])
            return f"support.as_map({value}, context, {literal(what)})" if named else None
        item = _variable(value)
        each = self.convert(item, mine, [each.item for each in want["list"]], what)
        if each is None:
            return None
        if each == item:
            result, skip = value, False
        elif skip:
            function = each.removesuffix(f"({item}, context)")
            function = function if function.replace(".", "_").isidentifier() else f"lambda {item}, context: {each}"
            result = f"support.skipping({function}, {value}, context, {literal(f'an item of {what}')})"
        else:
            result = f"[{each} for {item} in {value}]"
        if len(want["list"]) > 1:
            # The items of a list are all of one kind, which a type checker cannot tell.
            result = f"cast(Any, {result})"
        (least, most), (had_least, had_most) = _length(want["list"]), _length(have)
        if least > (0 if skip else had_least) or (most is not None and (had_most is None or had_most > most)):
            return f"support.sized({result}, {least}, {most}, {self._target.version}, {literal(what)})"
        return result

    def _map(self, value: str, have: list[MapOf], want: dict[str, list[Any]], what: str) -> str | None:
        mine, item = [each.item for each in have], _variable(value)
        if "map" in want:
            each = self.convert(item, mine, [each.item for each in want["map"]], what)
            return each and (value if each == item else f"{{key: {each} for key, {item} in {value}.items()}}")
        cls = _named_values(self._target, [each.item for each in want.get("list", ())], mine)
        if cls is None:
            return None
        return f"[{self._package}.{cls.name}(name=key, value={item}) for key, {item} in {value}.items()]"


def is_marker(classes: Sequence[Class]) -> bool:
    """Whether a type is one object that needs no member, so that its presence can stand for `true`."""
    return len(classes) == 1 and not any(field.required for field in classes[0].fields.values())


def _named_values(api: Api, items: Sequence[Type], values: Sequence[Type]) -> Class | None:
    """The class of a list's items, if each is a name and a value, as the entries of a map of `values` are."""
    cls = api.only_class(items[0]) if len(items) == 1 else None
    required = {wire: api.members(field.type) for wire, field in cls.fields.items() if field.required} if cls else {}
    plain = all(isinstance(each, Scalar) and each not in (ANY, NULL) for each in values)
    return cls if plain and required == {"name": [Scalar("string")], "value": list(values)} else None


def _variable(value: str) -> str:
    """A name for the items of `value` that hides no name in use."""
    return f"{value}_" if value.startswith("item") else "item"


def _length(lists: Sequence[ListOf]) -> tuple[int, int | None]:
    limits = [dict(each.limits) for each in lists]
    most = [each["maxItems"] for each in limits if "maxItems" in each]
    return min(each.get("minItems", 0) for each in limits), max(most) if len(most) == len(limits) else None


def _keeps(type: Scalar | Choice, limit: tuple[str, Any]) -> bool:
    """Whether every value of a type is known to be within a limit."""
    key, bound = limit
    own: Limits = type.limits if isinstance(type, Scalar) else ()
    if (mine := dict(own).get(key)) is None:
        return False
    return bool(mine == bound if key == "pattern" else mine >= bound if "min" in key.lower() else mine <= bound)
