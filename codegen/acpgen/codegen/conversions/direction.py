"""Plans every conversion in one direction, starting from the methods that both versions have."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from acpgen.codegen import names
from acpgen.codegen.conversions.expressions import Expressions
from acpgen.codegen.conversions.members import LOCALS, ClassFunction, MemberPlanner
from acpgen.codegen.conversions.pairing import Pairing, classes_of, is_catch_all
from acpgen.codegen.model import Api, Class, Method, Named
from acpgen.codegen.python import literal

_RESERVED = LOCALS | {"annotations", "convert", "function", "object"}


@dataclass
class UnionFunction:
    name: str
    source: str
    target: str
    variants: dict[str, str]
    """What converts each of the source's classes."""
    unknown: str
    """What converts a variant of another package that the source cannot hold."""


@dataclass
class MethodPair:
    method: Method
    other: Method
    params: str


class Direction:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.source, self.target = pairing.source, pairing.target
        self.classes: dict[tuple[str, str], ClassFunction] = {}
        """By the names of the source and target classes."""
        self.unions: list[UnionFunction] = []
        self.methods: list[MethodPair] = []
        self.results: dict[str, str] = {}
        """The function for each method's result, by the source's wire name."""
        self._expressions = Expressions(pairing, self._function_for)
        self._names: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}
        self._waiting: deque[tuple[str, Class, Class]] = deque()
        self._plan()

    def _plan(self) -> None:
        for method, other in self.pairing.methods():
            if params := self._message(method.params, other.params):
                self.methods.append(MethodPair(method, other, params))
            if method.result and other.result and (result := self._message(method.result, other.result)):
                self.results[method.wire] = result
        self._finish()
        for cls, counterpart in self.pairing.declared_types():
            self._class_function(cls, counterpart)
        self._finish()
        # What no shared method uses is paired by name.
        mine, theirs = ({pair[side] for pair in self.classes} for side in (0, 1))
        for name in sorted((self.source.classes.keys() - mine) & (self.target.classes.keys() - theirs)):
            self._function_for([self.source.classes[name]], [self.target.classes[name]])
        self._finish()

    def _finish(self) -> None:
        while self._waiting:
            name, cls, other = self._waiting.popleft()
            self.classes[cls.name, other.name] = MemberPlanner(self.pairing, self._expressions, name, cls, other).plan()

    def _message(self, mine: str, theirs: str) -> str | None:
        """The function for a method's params or result. One that is not an object goes by its wire form."""
        sources, targets = classes_of(self.source, Named(mine)), classes_of(self.target, Named(theirs))
        if targets and len(sources) == len(set(self.source.members(Named(mine)))):
            return self._function_for(sources, targets)
        return f"support.by_wire(v{self.target.version}.{theirs})"

    def _function_for(self, sources: Sequence[Class], targets: Sequence[Class]) -> str | None:
        if len(sources) == 1:
            other = self.pairing.variant(sources[0], sources, targets)
            return self._class_function(sources[0], other) if other else None
        key = (tuple(cls.name for cls in sources), tuple(cls.name for cls in targets))
        if key not in self._names:
            alias = _alias(self.source, sources)
            self._names[key] = name = self._name(alias or "Or".join(key[0]), _alias(self.target, targets) or key[1][0])
            union = _union(self.target, targets)
            unknown = f"support.by_wire({union})" if any(map(is_catch_all, targets)) else "support.unmatched"
            variants = {cls.name: self._variant(cls, sources, targets, unknown) for cls in sources}
            self.unions.append(UnionFunction(name, _union(self.source, sources), union, variants, unknown))
        return self._names[key]

    def _variant(self, cls: Class, sources: Sequence[Class], targets: Sequence[Class], unknown: str) -> str:
        if other := self.pairing.variant(cls, sources, targets):
            function = self._class_function(cls, other)
        else:
            function = "support.unmatched" if self.pairing.by_hand(cls.name) else unknown
        for key, reserved in cls.reserved.items() if is_catch_all(cls) else ():
            tagged = [each for each in targets if key in each.constants and not self.pairing.by_hand(each.name)]
            known = [each.constants[key] for each in tagged]
            if key in cls.fields and (tags := tuple(dict.fromkeys(tag for tag in known if tag not in reserved))):
                reader = f"support.by_wire({_union(self.target, targets)})"
                function = f"support.by_tag({literal(cls.fields[key].name)}, {literal(tags)}, {reader}, {function})"
        return function

    def _class_function(self, cls: Class, other: Class) -> str:
        key = ((cls.name,), (other.name,))
        if key not in self._names:
            self._names[key] = self._name(cls.name, other.name, second=self.pairing.is_second_form(cls, other))
            self._waiting.append((self._names[key], cls, other))
        return self._names[key]

    def _name(self, mine: str, theirs: str, *, second: bool = False) -> str:
        """A function is named after its source. A second one for the same source also names its target."""
        name = names.snake(mine)
        if second or name in self._names.values():
            name = f"{name}_as_{names.snake(theirs)}"
        return names.free(name, _RESERVED, self._names.values())

    def by_class(self) -> dict[str, str]:
        """The usual function for each source class. A conversion to a second form must be asked for by name."""
        second = [(a.name, b.name) for a, b in self.pairing.declared_types() if self.pairing.is_second_form(a, b)]
        usual = [item for item in self.classes.items() if item[0] not in second]
        ordered = sorted(usual, key=lambda item: (item[0][0], -len(item[1].name)))
        return {mine: function.name for (mine, _), function in ordered}


def _alias(api: Api, classes: Sequence[Class]) -> str | None:
    """The name of the union of exactly these classes."""
    members = [Named(cls.name) for cls in classes]
    return next((name for name in api.aliases if api.members(Named(name)) == members), None)


def _union(api: Api, classes: Sequence[Class]) -> str:
    alias = _alias(api, classes) if len(classes) > 1 else None
    return " | ".join(f"v{api.version}.{name}" for name in ([alias] if alias else [cls.name for cls in classes]))
