"""Elicitation forms from Python types."""

from typing import Any, Generic, TypeVar

import msgspec

from acpgen.rpc import codec
from acpgen.rpc.errors import UsageError

T = TypeVar("T")

_SCALARS = ("string", "integer", "number", "boolean")
_KEYWORDS = {
    *("type", "title", "description", "default", "enum", "format", "pattern", "items"),
    *("minLength", "maxLength", "minimum", "maximum", "minItems", "maxItems"),
}
_FORMATS = ("email", "uri", "date", "date-time")
_ANSWER = "answer"


class Form(Generic[T]):
    """A record type gives a field for each of its own; any other type gives one field.

    Raises:
        UsageError: A field is not text, a number, a boolean, or one or several of some fixed strings.
    """

    def __init__(self, hint: type[T]) -> None:
        self._hint: Any = hint
        pydantic_schema = getattr(hint, "model_json_schema", None)
        try:
            whole = pydantic_schema() if pydantic_schema else msgspec.json.schema(hint)
        except TypeError:
            raise _cannot_ask(hint) from None
        self._definitions = whole.pop("$defs", {})
        whole = self._resolve(whole)
        self._single = "properties" not in whole
        if self._single:
            whole = {"properties": {_ANSWER: whole}, "required": [_ANSWER]}
        self.schema: dict[str, Any] = {
            "type": "object",
            "properties": {name: self._field(name, field) for name, field in whole["properties"].items()},
            "required": whole.get("required", []),
        }

    def read(self, content: Any) -> T:
        """The user's answer as the type. Raises DecodeError if it does not fit."""
        content = codec.to_wire(content or {})
        answer: T = codec.from_wire(content.get(_ANSWER) if self._single else content, self._hint)
        return answer

    def _resolve(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Follow a reference, and drop null from an optional type: a form leaves such a field out."""
        branches = [branch for branch in schema.get("anyOf", ()) if branch.get("type") != "null"]
        if len(branches) == 1:
            schema = branches[0] | schema
        return {**self._definitions.get(schema.get("$ref", "").rpartition("/")[2], {}), **schema}

    def _field(self, name: str, schema: dict[str, Any]) -> dict[str, Any]:
        field = {key: value for key, value in self._resolve(schema).items() if key in _KEYWORDS and value is not None}
        if field.get("format") not in _FORMATS:
            field.pop("format", None)
        if field.get("type") == "array" and (choices := _choices(self._resolve(field.get("items") or {}))):
            return field | {"items": {"type": "string", "enum": choices}}
        if _choices(field):
            return field | {"type": "string"}
        if field.get("type") in _SCALARS and "enum" not in field:
            return field
        raise _cannot_ask(name)


def _cannot_ask(what: object) -> UsageError:
    return UsageError(f"a form cannot ask for {what!r}: use str, int, float, bool, or a Literal or list of one")


def _choices(schema: dict[str, Any]) -> list[str]:
    choices: list[str] = schema.get("enum", [])
    return choices if all(isinstance(choice, str) for choice in choices) else []
