"""Paths in messages. They belong to the agent's machine, which may run another operating system."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from acpgen._shared.values import is_absolute
from acpgen.rpc.errors import Code, RpcError

StrPath = str | os.PathLike[str]


def absolute(path: StrPath) -> str:
    """A relative path starts in this process's folder. One that is absolute on any system stays as it is."""
    text = os.fspath(path)
    return text if is_absolute(text) else os.path.abspath(text)


def confine(path: str, folders: Sequence[str]) -> Path:
    """Where a path really leads on this machine, if that is inside one of the folders.

    Links and `..` are resolved. A relative path starts in the first folder.
    """
    if "\0" in path:
        raise RpcError(Code.INVALID_PARAMS, f"{path!r} holds a null character")
    start = path if is_absolute(path) else folders[0]
    if not Path(start).is_absolute():
        raise RpcError(Code.INVALID_PARAMS, f"{start!r} is a path of another operating system than this machine's")
    local = [_plain(folder) for folder in folders if Path(folder).is_absolute()]
    roots = [os.path.realpath(folder) for folder in local]
    given = Path(_plain(os.path.join(start, path)))
    outside = RpcError(Code.INVALID_PARAMS, f"{path!r} is outside the session's folders")
    # Resolving a path on a network share makes Windows sign in to that host, and resolving a device opens it.
    if given.drive.startswith("\\") and not any(
        given.drive.lower() == Path(each).drive.lower() for each in local + roots
    ):
        raise outside
    real = Path(os.path.realpath(given))
    # At a loop of links, realpath gives up and leaves the links in the rest of the path unresolved.
    if Path(os.path.realpath(real)) != real:
        raise RpcError(Code.INVALID_PARAMS, f"{path!r} leads through a loop of links")
    if not any(map(real.is_relative_to, roots)):
        raise outside
    return real


def _plain(path: str) -> str:
    """A Windows path without its long-path prefix, which programs in Rust add when they resolve a path."""
    return re.sub(r"^\\\\\?\\(?:(?=[A-Za-z]:)|UNC(\\))", r"\1\1", path)
