"""Writes any value as JSON, and parses JSON into plain dicts, lists and scalars."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from acpgen.codec.errors import DecodeError, EncodeError
from acpgen.codec.structs import OpenModel

Data = bytes | bytearray | memoryview | str | msgspec.Raw


def _plain(value: Any) -> Any:
    """What msgspec encodes in place of a value that it does not know."""
    if shallow := getattr(value, "acp_shallow", None):
        return shallow()
    if isinstance(value, OpenModel):
        known = msgspec.to_builtins(value.acp_known(), enc_hook=_plain)
        return known | {key: item for key, item in value.extra.items() if key not in known}
    if hasattr(value, "__pydantic_serializer__"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, msgspec.Raw):
        return parse(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise EncodeError(f"a value of type {type(value).__name__} cannot be written as JSON")


ENCODER = msgspec.json.Encoder(enc_hook=_plain)


def encode(value: Any) -> bytes:
    """Write a value as JSON. Half a surrogate pair becomes U+FFFD.

    Raises:
        EncodeError: if it is not JSON. The text quotes no value.
    """
    try:
        try:
            return ENCODER.encode(value)
        except UnicodeEncodeError:
            return ENCODER.encode(_whole_characters(msgspec.to_builtins(value, enc_hook=_plain)))
    except EncodeError:
        raise
    except RecursionError:
        raise EncodeError("the value is nested too deeply, or contains itself") from None
    except Exception as error:
        raise EncodeError(f"the value cannot be written as JSON ({type(error).__name__})") from error


def _whole_characters(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_whole_characters(key): _whole_characters(item) for key, item in value.items()}
    return [_whole_characters(item) for item in value] if isinstance(value, list | tuple) else value


def to_wire(value: Any) -> Any:
    """A value as the dicts, lists and scalars that its JSON parses to."""
    return parse(encode(value))


def repair_surrogates(data: bytes) -> bytes:
    """Replace each escape of half a surrogate pair, which JavaScript peers send, by that of U+FFFD."""
    escapes = rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
    return re.sub(escapes, lambda found: rb"\ufffd" if found[1] else found[0], data)


def parse(data: Data) -> Any:
    """JSON text as dicts, lists and scalars. Raises only DecodeError."""
    try:
        return msgspec.json.decode(data)
    except UnicodeError as error:
        raise DecodeError("the text is not valid UTF-8") from error
    except RecursionError:
        raise DecodeError("the value is nested too deeply") from None
    except msgspec.ValidationError:
        raise DecodeError("a number is out of range") from None
    except msgspec.DecodeError:
        given = data.encode() if isinstance(data, str) else bytes(data)
        try:
            given.decode()
        except UnicodeDecodeError as error:
            raise DecodeError("the text is not valid UTF-8") from error
        if (repaired := repair_surrogates(given)) == given:
            raise DecodeError("the text is not valid JSON") from None
    return parse(repaired)
