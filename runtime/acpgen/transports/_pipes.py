"""Lines over a pair of file descriptors: what stdio and child processes share."""

from collections.abc import Sequence
from os import write

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.framing import LineReader, frame, frame_all
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox, Transport
from acpgen.transports.descriptors import Descriptor


class Pipes(Transport):
    """Subclasses call `_adopt` from `open`."""

    write_through = True
    _adopted = False

    def _adopt(self, read_fd: int, write_fd: int, limits: Limits) -> None:
        self._input, self._output = Descriptor(read_fd), Descriptor(write_fd)
        self._limits = limits
        self._already_written = 0
        self._adopted = True

    async def receive(self, inbox: Inbox) -> None:
        lines = LineReader(self._limits.max_message_bytes, inbox.put_nowait, inbox.put_oversize)
        try:
            await self._input.read_lines(lines, inbox)
        except OSError as error:
            raise ConnectionClosed(f"cannot read from the peer: {error.strerror}") from error

    def try_send(self, message: bytes) -> bool:
        output = self._output
        if not output.polled:
            return False
        try:
            written = write(output.fd, frame(message))
        except OSError:
            return False
        if written > len(message):
            return True
        self._already_written = written
        return False

    async def send(self, messages: Sequence[bytes]) -> None:
        data = memoryview(frame_all(messages))[self._already_written :]
        self._already_written = 0
        try:
            await self._output.write(data)
        except OSError as error:
            raise ConnectionClosed("the peer no longer reads its input") from error

    def end_output(self) -> None:
        """Tell the peer that nothing more will be sent, and go on reading. Flush what is queued first."""
        self._output.close()

    async def aclose(self) -> None:
        if self._adopted:
            self._output.close()
            self._input.close()
