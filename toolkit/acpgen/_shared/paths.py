"""Paths in messages. They belong to the agent's machine, which may run another operating system."""

import os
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
    real = Path(os.path.realpath(os.path.join(start, path)))
    # At a loop of links, realpath gives up and leaves the links in the rest of the path unresolved.
    if os.path.realpath(real) != str(real):
        raise RpcError(Code.INVALID_PARAMS, f"{path!r} leads through a loop of links")
    if not any(Path(folder).is_absolute() and real.is_relative_to(os.path.realpath(folder)) for folder in folders):
        raise RpcError(Code.INVALID_PARAMS, f"{path!r} is outside the session's folders")
    return real
