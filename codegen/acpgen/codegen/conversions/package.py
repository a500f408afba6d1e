"""The files of `acpgen.conversions`, and an account of what the two versions do not share."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

from acpgen.codegen import overlay, render, stubs
from acpgen.codegen.conversions.direction import Direction
from acpgen.codegen.conversions.pairing import Pairing, is_catch_all
from acpgen.codegen.model import Api, Choice, Named

NAME = "conversions"


class Bridge:
    """The conversions between two models, both ways."""

    def __init__(self, old: Api, new: Api, facts: Mapping[str, Any] | None = None) -> None:
        facts = overlay.bridge() if facts is None else facts
        self.directions = (Direction(Pairing(old, new, facts)), Direction(Pairing(new, old, facts)))

    def files(self, pins: Mapping[int, Mapping[str, str]]) -> render.Files:
        """The package's files. `pins` says where each version's schema came from."""
        tables = {way.target.version: _counterparts(way, back) for way, back in permutations(self.directions)}
        features = {way.source.version: _features(way.source) for way in self.directions}
        files = {
            "__init__.py": render.fill("conversions/__init__.py"),
            "features.py": render.fill("conversions/features.py", pins=dict(pins), features=features),
            "methods.py": render.fill("conversions/methods.py", tables=tables),
        }
        for way in self.directions:
            files[f"to_v{way.target.version}.py"] = render.fill(
                "conversions/direction.py",
                source=way.source.version,
                target=way.target.version,
                classes=sorted(way.classes.values(), key=lambda function: function.name),
                unions=sorted(way.unions, key=lambda function: function.name),
                by_class=way.by_class(),
            )
        return render.tidy(files) | {"py.typed": ""}

    def unshared(self) -> list[str]:
        """A line for each method, variant, member and enum value that only one version has."""
        return [f"only v{way.source.version}: {line}" for way in self.directions for line in _only_in_source(way)]

    def uncarried(self) -> list[tuple[str, str, str]]:
        """The source, the target and the wire name of each member or method that does not cross.

        A source or target is a class such as `v1.ToolCall`, or for a method a package such as `v1`.
        """
        found = []
        for way in self.directions:
            found += [(f"v{way.source.version}", f"v{way.target.version}", wire) for wire in _unpaired_methods(way)]
            found += [(each.source, each.target, wire) for each in way.classes.values() for wire in each.only_here]
        return found

    def gaps(self) -> dict[str, list[str]]:
        """For each conversion, the members that its target requires and its source never has."""
        return {
            f"{function.source} to {function.target}": function.gaps
            for way in self.directions
            for function in way.classes.values()
        }


def _counterparts(way: Direction, back: Direction) -> dict[str, tuple[str, ...]]:
    def qualified(function: str | None, direction: Direction) -> str:
        if function is None or "." in function:
            return str(function)
        return f"to_v{direction.target.version}.{function}"

    return {
        pair.method.wire: (
            f"v{way.target.version}.methods.{stubs.method_view(way.target, pair.other).constant}",
            qualified(pair.params, way),
            qualified(back.results.get(pair.other.wire), back),
        )
        for pair in way.methods
    }


def _features(api: Api) -> dict[str, tuple[str, ...]]:
    """The attributes of each type, and an empty entry for each method."""
    types: dict[str, tuple[str, ...]] = {name: tuple(cls.attributes()) for name, cls in api.classes.items()}
    return dict.fromkeys([*(method.wire for method in api.methods), *sorted(api.aliases)], ()) | types


def _unpaired_methods(way: Direction) -> list[str]:
    shared = {pair.method.wire for pair in way.methods}
    return [method.wire for method in way.source.methods if method.wire not in shared]


def _only_in_source(way: Direction) -> list[str]:
    source, target = way.source, way.target
    lines = [f"method {wire}" for wire in _unpaired_methods(way)]
    paired = {mine for mine, _ in way.classes}
    for union in way.unions:
        variants = [source.classes[name] for name in union.variants if name not in paired]
        lines += [f"variant {cls.name}" for cls in variants if not is_catch_all(cls)]
    usual = way.by_class()
    for (mine, _), function in sorted(way.classes.items()):
        lines += [f"member {mine}.{wire}" for wire in function.only_here if usual.get(mine) == function.name]
    for name in sorted(source.aliases.keys() & target.aliases.keys()):
        known = _values(target, name)
        lines += [f"value {value!r} of {name}" for value in _values(source, name) if value not in known]
    return list(dict.fromkeys(lines))


def _values(api: Api, alias: str) -> list[Any]:
    return [value for member in api.members(Named(alias)) if isinstance(member, Choice) for value in member.values]
