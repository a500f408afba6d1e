"""v1's `fs/*` methods, confined to a session's folders."""

import codecs
import os
import stat
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import anyio

from acpgen import v1
from acpgen.rpc.errors import Code, RpcError
from acpgen.rpc.limits import MIB
from acpgen.rpc.method import Method

if TYPE_CHECKING:
    from acpgen.client.session import Session

Routes = Mapping[Method[Any], Callable[["Session", Any], Awaitable[Any]]]
_HAS_DIR_FD = os.open in os.supports_dir_fd
# A named pipe must not block the open, and a link that appears after the check must not be followed.
_CAREFUL = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def confine(path: str, folders: Sequence[str]) -> Path:
    """Where a path really leads, links and `..` resolved, if that is inside one of the folders."""
    if not os.path.isabs(path) or "\0" in path:
        raise RpcError(Code.INVALID_PARAMS, f"{path!r} is not an absolute path")
    real = Path(os.path.realpath(path))
    # At a loop of links, realpath gives up and leaves the links in the rest of the path unresolved.
    if os.path.realpath(real) != str(real):
        raise RpcError(Code.INVALID_PARAMS, f"{path!r} leads through a loop of links")
    if not any(real.is_relative_to(os.path.realpath(folder)) for folder in folders):
        raise RpcError(Code.INVALID_PARAMS, f"{path!r} is outside the session's folders")
    return real


class Files:
    """Reads and writes UTF-8 files for the agent. Line endings pass unchanged, and a byte order mark stays on disk.

    An editor can override `read` and `write` to serve its unsaved buffers. They get paths that are already confined.
    """

    def __init__(self, *, writable: bool = True, max_bytes: int = 32 * MIB) -> None:
        self.writable = writable
        self.max_bytes = max_bytes
        """The most that one read returns."""

    async def read(self, path: Path, line: int, limit: int | None) -> str:
        """At most `limit` lines, starting at `line`, which counts from 1."""
        return await anyio.to_thread.run_sync(_read, path, line, limit, self.max_bytes)

    async def write(self, path: Path, text: str) -> None:
        """Replace or create a file and its folders. A reader sees all of the old text or all of the new."""
        await anyio.to_thread.run_sync(_write, path, text)

    def routes(self) -> Routes:
        writing: Routes = {v1.methods.FS_WRITE_TEXT_FILE: self._write} if self.writable else {}
        return {v1.methods.FS_READ_TEXT_FILE: self._read, **writing}

    async def _read(self, session: "Session", params: v1.ReadTextFileRequest) -> v1.ReadTextFileResponse:
        with _explained(params.path):
            text = await self.read(confine(params.path, session.folders), params.line or 1, params.limit)
        return v1.ReadTextFileResponse(content=text)

    async def _write(self, session: "Session", params: v1.WriteTextFileRequest) -> v1.WriteTextFileResponse:
        with _explained(params.path):
            await self.write(confine(params.path, session.folders), params.content)
        return v1.WriteTextFileResponse()


@contextmanager
def _explained(path: str) -> Iterator[None]:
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
    if not _HAS_DIR_FD:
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
def _regular(folder: int | None, name: str, mode: str) -> Iterator[IO[bytes]]:
    with open(name, mode, opener=lambda name, flags: os.open(name, flags | _CAREFUL, dir_fd=folder)) as file:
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


def _write(path: Path, text: str) -> None:
    data, old = text.encode(), None
    with _parent(path, create=True) as (folder, name):
        # Opened for writing, because a rename would replace even a file that is read-only.
        with suppress(FileNotFoundError), _regular(folder, name, "r+b") as file:
            old = os.fstat(file.fileno())
            if file.read(3) == codecs.BOM_UTF8:
                data = codecs.BOM_UTF8 + data.removeprefix(codecs.BOM_UTF8)
        draft = os.path.join(os.path.dirname(name), f".acpgen-{os.urandom(8).hex()}.tmp")
        mode = 0o666 if old is None else 0o600
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode, dir_fd=folder)) as new:
                new.write(data)
                new.flush()
                if old is not None and _HAS_DIR_FD:
                    with suppress(PermissionError):
                        os.fchown(new.fileno(), old.st_uid, old.st_gid)
                    os.fchmod(new.fileno(), old.st_mode & 0o777)
                os.fsync(new.fileno())
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise
