"""Small conversions of what users pass to the agent and the client."""

from collections.abc import Iterable
from os import PathLike, urandom
from typing import TypeVar, cast

T = TypeVar("T")


def as_list(given: Iterable[T]) -> list[T]:
    """A lone string or path is one item. A string passes type checks as a list, and would be taken letter by letter."""
    return [cast(T, given)] if isinstance(given, str | PathLike) else list(given)


def new_id(size: int = 12) -> str:
    return urandom(size).hex()
