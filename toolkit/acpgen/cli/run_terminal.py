"""The user's terminal: text that streams, a sign of waiting under it, and lines that they type."""

import os
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

import anyio
import click

_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_QUIET, _QUIET_IN_LINE = 0.3, 2.0
"""How long nothing is written before the sign of waiting shows. In the middle of a line it has to break that line."""
_ERASE = "\r\x1b[K"
_PROMPT = "> "


def style(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return click.style(text, fg=colour, bold=bold or None, dim=dim or None)


class Terminal:
    """Any thread may write. While the user types, what is written waits, so that it does not run into their line."""

    def __init__(self) -> None:
        self.waiting: tuple[str, float] | None = None
        """What is being waited for, and since when."""
        self._lock = threading.RLock()
        self._held: list[str] | None = None
        self._in_line = self._spinning = self._editing = False
        self._written = monotonic()
        self._animated = os.environ.get("TERM") != "dumb"
        sys.stdout.reconfigure(errors="replace", line_buffering=False)  # type: ignore[union-attr]

    def write(self, text: str, styled: str | None = None) -> None:
        with self._lock:
            if text:
                self._in_line = text[-1] != "\n"
                self._put(styled or text)

    def line(self, text: str = "") -> None:
        with self._lock:
            self.end_line()
            self._put(text + "\n")

    def end_line(self, *, always: bool = False) -> None:
        with self._lock:
            self._put("\n" if self._in_line or (always and not self._spinning) else "")
            self._in_line = False

    def flush(self) -> None:
        with self._lock:
            sys.stdout.flush()

    def _put(self, text: str) -> None:
        if self._held is not None:
            self._held.append(text)
            return
        sys.stdout.write(_ERASE + text if self._spinning else text)
        self._spinning, self._written = False, monotonic()

    def tick(self) -> None:
        with self._lock:
            now = monotonic()
            if self._held is not None:
                self._show_held()
            elif (
                self.waiting and self._animated and now - self._written > (_QUIET_IN_LINE if self._in_line else _QUIET)
            ):
                what, since = self.waiting
                sign = f"{_FRAMES[int(now * 12) % len(_FRAMES)]} {what} ({now - since:.0f} s)"
                sys.stdout.write(
                    "\n" * self._in_line + _ERASE + style(sign[: shutil.get_terminal_size().columns - 1], dim=True)
                )
                self._in_line, self._spinning = False, True
            sys.stdout.flush()

    def _show_held(self) -> None:
        """An agent can speak between turns. Whole lines go above the one being edited."""
        if self._editing and self._held and (readline := sys.modules.get("readline")):
            lines, newline, rest = "".join(self._held).rpartition("\n")
            self._held = [rest] if rest else []
            if newline:
                sys.stdout.write(f"{_ERASE}{lines}\n{_PROMPT}{readline.get_line_buffer().removesuffix(chr(10))}")

    @contextmanager
    def _typing(self) -> Iterator[None]:
        with self._lock:
            self.end_line()
            self.flush()
            self._held = []
        answered = False
        try:
            yield
            answered = True
        finally:
            with self._lock:
                held, self._held, self._editing = self._held, None, False
                self._put("\n" * (not answered) + "".join(held or ()))

    def edit_line(self) -> str | None:
        """A line, or several pasted ones, from the main thread, with editing and history. None at the end of input."""
        with suppress(ImportError):
            import readline

            # Python turns this off, and then each pasted line is entered by itself.
            readline.parse_and_bind(f"set enable-bracketed-paste {'on' if self._animated else 'off'}")
        with suppress(EOFError), self._typing():
            self._editing = True
            return input(_PROMPT)
        return None

    async def ask(self, question: str) -> str | None:
        """A line typed after the question was shown. None if there is no keyboard. It can be cancelled."""
        with suppress(OSError, EOFError), self._typing():
            if sys.platform == "win32":
                return await anyio.to_thread.run_sync(input, question, abandon_on_cancel=True)
            import termios

            with open(os.ttyname(0 if os.isatty(0) else 1), "rb", buffering=0) as keyboard:
                termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed ahead is no answer to this.
                sys.stdout.write(question)
                self.flush()
                try:
                    await anyio.wait_readable(keyboard)
                except BaseException:
                    termios.tcflush(keyboard, termios.TCIFLUSH)
                    raise
                if not (typed := keyboard.read(4096)):
                    raise EOFError
                return typed.decode(errors="replace").strip()
        return None
