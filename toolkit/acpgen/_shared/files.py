"""Reading and writing text files on this machine, for an agent."""

import codecs
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from acpgen._shared.paths import StrPath, absolute
from acpgen._shared.values import as_list
from acpgen._shared.worker_threads import WorkerThreads
from acpgen.rpc.errors import Code, RpcError
from acpgen.rpc.limits import MIB

FILE_THREADS = WorkerThreads(16)

_OPEN_FILES = "/proc/self/fd"
_HAS_DIR_FD = os.open in os.supports_dir_fd
# A named pipe must not block the open, and a link that appears after the check must not be followed.
_CAREFUL = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Files:
    """Reads and writes UTF-8 files for the agent. Line endings pass unchanged, and a byte order mark stays on disk.

    An editor can override `read` and `write` to serve its unsaved buffers. They get paths that are already confined.

    Args:
        folders: Folders that the agent may use besides the session's, such as its own settings folder.
        max_bytes: The most that one read returns.
    """

    def __init__(self, *, writable: bool = True, folders: Sequence[StrPath] = (), max_bytes: int = 32 * MIB) -> None:
        self.writable = writable
        self.folders = [absolute(os.path.expanduser(folder)) for folder in as_list(folders)]
        self.max_bytes = max_bytes

    async def read(self, path: Path, line: int, limit: int | None) -> str:
        """At most `limit` lines, starting at `line`, which counts from 1."""
        return await FILE_THREADS.run(_read, path, line, limit, self.max_bytes)

    async def write(self, path: Path, text: str) -> None:
        """Replace or create a file and its folders. The file keeps its owner, mode, links and extended attributes."""
        await FILE_THREADS.run(_write, path, text.encode())


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn a failure to use a file into an error reply that names the cause."""
    try:
        yield
    except FileNotFoundError:
        raise RpcError(Code.NOT_FOUND, f"{path!r} does not exist", {"path": path}) from None
    except UnicodeDecodeError:
        raise RpcError(Code.INVALID_PARAMS, f"{path!r} is not UTF-8 text") from None
    except OSError as error:
        raise RpcError(Code.INVALID_PARAMS, f"cannot use {path!r}: {error.strerror or error}") from None


@contextmanager
def _parent(path: Path, *, create: bool = False) -> Iterator[tuple[int | None, str]]:
    """A resolved path's folder and its name there. The way down follows no link, so one swapped in leads nowhere."""
    if sys.platform == "win32" or not _HAS_DIR_FD:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield None, str(path)
        return
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(path.anchor, flags)
    try:
        for name in path.parts[1:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, flags, dir_fd=folder)
            os.close(outer)
        yield folder, path.name
    finally:
        os.close(folder)


@contextmanager
def _regular(folder: int | None, name: str, mode: str, buffering: int = -1) -> Iterator[IO[bytes]]:
    with open(name, mode, buffering, opener=lambda name, flags: os.open(name, flags | _CAREFUL, dir_fd=folder)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError("it is not a regular file")
        yield file


def _read(path: Path, line: int, limit: int | None, max_bytes: int) -> str:
    with _parent(path) as (folder, name), _regular(folder, name, "rb") as file:
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        # Only a line feed ends a line, as editors count them. Pieces keep one endless line out of memory.
        pieces = iter(partial(file.readline, 1 << 16), b"")
        while line > 1 and (piece := next(pieces, None)):
            line -= piece.endswith(b"\n")
        data = bytearray(file.read(max_bytes + 1) if limit is None else b"")
        while limit and len(data) <= max_bytes and (piece := next(pieces, None)):
            data += piece
            limit -= piece.endswith(b"\n")
    if len(data) > max_bytes:
        raise OSError(f"the text is over Files.max_bytes ({max_bytes}); read it in parts, with line and limit")
    return data.decode()


def _write(path: Path, data: bytes) -> None:
    with _parent(path, create=True) as (folder, name):
        try:
            # Opened for writing, because a rename would replace even a file that is read-only.
            # It has no buffer, since closing would seek back over what a buffer had read ahead.
            with _regular(folder, name, "r+b", buffering=0) as file:
                if file.read(3) == codecs.BOM_UTF8:
                    data = codecs.BOM_UTF8 + data.removeprefix(codecs.BOM_UTF8)
                if not _replace_if_nothing_is_lost(folder, name, data, file.fileno()):
                    _overwrite(file.fileno(), data)
        except FileNotFoundError:
            with _draft(folder, name, data, 0o666):
                pass


def _replace_if_nothing_is_lost(folder: int | None, name: str, data: bytes, old: int) -> bool:
    """Rename a new file over the old one, so that a reader sees all of the old text or all of the new.

    That would part a file from its hard links, and only Linux lets Python copy extended attributes. A new file
    that we had given to another owner might not be ours to rename or to remove.
    """
    if sys.platform != "linux":
        return False
    status = os.fstat(old)
    if status.st_nlink > 1 or status.st_uid != os.geteuid():
        return False
    try:
        with _draft(folder, name, data, 0o600) as new:
            os.fchown(new, status.st_uid, status.st_gid)
            # Any write takes away a program's capabilities, as it does the set-user-id bit.
            wanted = set(os.listxattr(old)) - {"security.capability"}
            for attribute in set(os.listxattr(new)) - wanted:
                os.removexattr(new, attribute)
            for attribute in wanted:
                os.setxattr(new, attribute, os.getxattr(old, attribute))
            os.fchmod(new, status.st_mode & 0o777)
    except OSError:
        return False
    return True


@contextmanager
def _draft(folder: int | None, name: str, data: bytes, mode: int) -> Iterator[int]:
    """A new file that holds `data`, and takes the name when the block ends."""
    draft = os.path.join(os.path.dirname(name), f".acpgen-{os.urandom(8).hex()}.tmp")
    unnamed = _open_unnamed(folder, mode)

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, mode, dir_fd=folder) if unnamed is None else unnamed

    try:
        with open(draft, "xb", opener=opener) as file:
            file.write(data)
            file.flush()
            yield file.fileno()
            os.fsync(file.fileno())
            if unnamed is not None:
                os.link(f"{_OPEN_FILES}/{unnamed}", draft, dst_dir_fd=folder)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def _open_unnamed(folder: int | None, mode: int) -> int | None:
    """A file that vanishes if we are killed before it has a name. Only Linux has them, on most file systems."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=folder)
    return None


def _overwrite(descriptor: int, data: bytes) -> None:
    """Write in place. The part past the old end goes first, so that a full disk leaves the old text whole."""
    size = os.fstat(descriptor).st_size
    try:
        _write_at(descriptor, size, data[size:])
    except OSError:
        os.ftruncate(descriptor, size)
        raise
    _write_at(descriptor, 0, data[:size])
    os.ftruncate(descriptor, len(data))
    os.fsync(descriptor)


def _write_at(descriptor: int, offset: int, data: bytes) -> None:
    os.lseek(descriptor, offset, os.SEEK_SET)
    while data:
        data = data[os.write(descriptor, data) :]
