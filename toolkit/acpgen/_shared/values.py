"""Small conversions of what users pass to the agent and the client."""

import os
import posixpath
import re
import sys
from collections.abc import Iterable
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

T = TypeVar("T")

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def as_list(given: Iterable[T]) -> list[T]:
    """A lone string or path is one item. A string passes type checks as a list, and would be taken letter by letter."""
    return [cast(T, given)] if isinstance(given, str | os.PathLike) else list(given)


def new_id(size: int = 12) -> str:
    return os.urandom(size).hex()


def listed_values(hint: Any) -> tuple[str, ...]:
    """The strings that a generated enum names, whether or not it also allows others."""
    if get_origin(hint) is Literal:
        return get_args(hint)
    return tuple(value for member in get_args(hint) for value in listed_values(member))


def version_of(cls: type) -> int | None:
    """The protocol version of the generated package that a class is from, if it is from one."""
    return getattr(sys.modules.get(cls.__module__.rpartition(".")[0]), "PROTOCOL_VERSION", None)


def is_absolute(path: str) -> bool:
    """Whether a path is absolute on some system. The peer's system need not be ours."""
    return (path.startswith("/") or is_windows_path(path)) and "\0" not in path


def is_windows_path(path: str) -> bool:
    return _WINDOWS_ROOT.match(path) is not None


def same_folder(one: str, other: str) -> bool:
    """Whether two tidy paths are equal. Windows ignores case, and editors differ even on the drive letter's."""
    return one == other or (is_windows_path(one) and one.lower() == other.lower())


def absolute_path(base: str, path: str | os.PathLike[str] = "") -> str:
    """`path`, taken from the absolute `base` and tidied by the rules of the system that it belongs to."""
    if is_absolute(path := os.fspath(path)):
        base, path = path, ""
    system: Any = posixpath
    if is_windows_path(base):
        import ntpath  # On other systems, its search for Windows modules would slow every start-up.

        system = ntpath
    tidy: str = system.normpath(system.join(base, path) if path else base)
    return tidy
