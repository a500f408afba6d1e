"""Reading the keyboard in a way that can be cancelled, which `input` cannot."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio

if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def echo(*, on: bool) -> Iterator[None]:
        """A Windows console shows keys only while they are being read."""
        yield

    async def read_answer(question: str) -> str:
        """A line typed after the question was shown. Raises EOFError at Ctrl+D or Ctrl+Z."""
        while msvcrt.kbhit():
            msvcrt.getwch()
        _show(question)
        typed = ""
        while True:
            while not msvcrt.kbhit():
                await anyio.sleep(0.02)
            if (key := msvcrt.getwch()) in "\x04\x1a":
                raise EOFError
            if key in "\r\n":
                _show("\n")
                return typed
            if key == "\b" and typed:
                typed = typed[:-1]
                _show("\b \b")
            elif key == "\0" or (key == "\xe0" and msvcrt.kbhit()):  # The first half of an arrow or function key.
                msvcrt.getwch()
            elif key.isprintable():
                typed += key
                _show(key)

else:
    import termios

    @contextmanager
    def echo(*, on: bool) -> Iterator[None]:
        """Keys that showed during a turn would move the cursor, and so spoil what is being drawn."""
        before = None
        with suppress(OSError, termios.error):
            # A job in the background would be stopped for changing its terminal.
            if os.tcgetpgrp(1) == os.getpgrp():
                before, settings = termios.tcgetattr(1), termios.tcgetattr(1)
                settings[3] = settings[3] | termios.ECHO if on else settings[3] & ~termios.ECHO
                termios.tcsetattr(1, termios.TCSANOW, settings)
        try:
            yield
        finally:
            with suppress(termios.error):
                if before:
                    termios.tcsetattr(1, termios.TCSANOW, before)

    async def read_answer(question: str) -> str:
        """A line typed after the question was shown. Raises EOFError at Ctrl+D."""
        with open(os.ttyname(0 if os.isatty(0) else 1), "rb", buffering=0) as keyboard:
            termios.tcflush(keyboard, termios.TCIFLUSH)
            _show(question)
            try:
                await anyio.wait_readable(keyboard)
            except BaseException:
                termios.tcflush(keyboard, termios.TCIFLUSH)
                raise
            if not (typed := keyboard.read(4096)):
                raise EOFError
            return typed.decode(errors="replace")


def _show(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()
