"""The base of views, records and turns, which makes them plain JSON for files and web responses."""

from collections.abc import Iterator
from typing import Any

from acpgen.rpc import codec


def wire_name(name: str) -> str:
    """A member's name in JSON."""
    first, *others = name.split("_")
    return "_meta" if name == "meta" else first + "".join(word.capitalize() for word in others)


class PlainJson:
    __slots__ = ()

    def json_members(self) -> dict[str, Any]:
        """The members of its JSON object, with values that `acpgen.rpc.codec` can encode."""
        raise NotImplementedError

    def to_json(self) -> str:
        """Itself as JSON text. Members have the protocol's names, such as `toolCallId`."""
        return codec.encode(self.json_members()).decode()

    def to_dict(self) -> dict[str, Any]:
        """The dicts, lists and scalars that `to_json` parses to."""
        plain: dict[str, Any] = codec.to_wire(self.json_members())
        return plain

    def acp_shallow(self) -> dict[str, Any]:
        """What the codec encodes in place of this object, when it stands inside another value."""
        return self.json_members()

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """FastAPI encodes an object that it does not know as `dict(object)`."""
        return iter(self.to_dict().items())

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Lets the class be a FastAPI route's return type, or the type of a pydantic model's field."""
        from pydantic_core import core_schema

        as_dict = core_schema.plain_serializer_function_ser_schema(cls.to_dict, return_schema=core_schema.dict_schema())
        return core_schema.json_or_python_schema(
            core_schema.dict_schema(), core_schema.is_instance_schema(cls), serialization=as_dict
        )
