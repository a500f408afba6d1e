"""The user's terminal: finished output, a live part under it, and lines that they type."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from time import monotonic
from typing import Literal

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.text import Text

from acpgen.cli.run._keyboard import echo, read_answer
from acpgen.cli.run._markdown import AgentMarkdown, split_finished

_QUIET = 0.3
"""How many seconds nothing is written before the spinner shows."""
_MOST_UNDRAWN = 1 << 16
"""An agent that is this many characters ahead of the drawing waits for it."""
_PROMPT = "> "

Lines = list[list[Segment]]


class Terminal:
    """Any thread may write, and `draw` shows what was written."""

    def __init__(self) -> None:
        self.waiting: tuple[str, float] | None = None
        """What is being waited for, and since when."""
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._lock = threading.RLock()
        self._finished: list[RenderableType] = []
        self._message, self._style = "", "none"
        """The Markdown that may still change, and its style."""
        self._message_lines: Lines = []
        self._changed = False
        self._written = monotonic()
        self._spinner = Spinner("dots", style="dim")
        self._live: Live | None = None
        self._typing: Literal["prompt", "answer"] | None = None
        self._above_prompt: tuple[int, str] = (0, "")
        """How many rows of the unfinished message are drawn above the prompt, and their text."""

    def line(self, text: str | Text = "", style: str = "") -> None:
        with self._lock:
            self.end_message()
            self._finished.append(Text(text, style) if isinstance(text, str) else text)

    def say(self, markdown: str, style: str = "none") -> None:
        with self._lock:
            self._message += markdown
            self._style, self._changed, self._written = style, True, monotonic()
            if len(self._message) > _MOST_UNDRAWN:
                self.draw()

    def end_message(self) -> None:
        with self._lock:
            if self._message.strip():
                self._finished.append(self._trimmed(self._message))
            self._message, self._changed, self._written = "", True, monotonic()

    # Drawing

    def draw(self) -> None:
        with self._lock:
            if self._typing == "answer":
                return
            quiet = monotonic() - self._written > _QUIET
            if quiet and self._message and not self._console.is_interactive:
                self.end_message()  # This terminal cannot draw anything again.
            changed, self._changed = self._changed, False
            if changed:
                self._lay_out_message()
            finished, self._finished = self._finished, []
            if self._typing is None:
                self._draw_live(finished, quiet)
            elif finished or (changed and self._message_lines and self._console.is_interactive):
                self._draw_above_prompt(finished)

    def _lay_out_message(self) -> None:
        width, height = self._console.size
        rows = max(2, height - 8)
        done, self._message, cut = split_finished(self._message, rows, rows * width)
        if done.strip():
            self._finished += [self._trimmed(done)] if cut else [self._trimmed(done), Text()]
        self._message_lines = self._render(self._message)

    def _render(self, markdown: str) -> Lines:
        """Without the blank lines that rich puts around some blocks, and not around others."""
        lines = list(map(_unpadded, self._console.render_lines(AgentMarkdown(markdown, self._style), pad=False)))
        filled = [at for at, line in enumerate(lines) if line]
        return lines[filled[0] : filled[-1] + 1] if filled else []

    def _trimmed(self, markdown: str) -> Segments:
        return _joined(self._render(markdown))

    def _tail(self) -> Lines:
        """As much of the unfinished message as can be erased again."""
        return self._message_lines[-max(1, self._console.height - 4) :]

    def _draw_live(self, finished: list[RenderableType], quiet: bool) -> None:
        parts: list[RenderableType] = [_joined(self._tail())] if self._message_lines else []
        if self.waiting and quiet:
            what, since = self.waiting
            self._spinner.update(text=Text(f"{what} ({monotonic() - since:.0f} s)", "dim"))
            parts.append(self._spinner)
        if parts and self._console.is_interactive:
            if self._live is None:
                self._live = Live(
                    console=self._console,
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
            self._live.update(Group(*parts), refresh=not finished)
        else:
            self._stop_live()
        if finished:
            self._console.print(Group(*finished), soft_wrap=True)

    def _stop_live(self) -> None:
        if live := self._live:
            self._live = None
            live.update(Text())
            live.stop()

    def _draw_above_prompt(self, finished: list[RenderableType]) -> None:
        """An agent can speak between turns. readline owns the prompt's line, so that is erased and written again."""
        console, readline = self._console, sys.modules.get("readline")
        typed = _PROMPT + (readline.get_line_buffer().removesuffix("\n") if readline else "")
        tail = self._tail() if console.is_interactive else []
        rows = self._above_prompt[0] + sum(1 + cell_len(line) // console.width for line in typed.split("\n")) - 1
        console.file.write(("\r" + f"\x1b[{rows}A" * bool(rows) + "\x1b[J") if console.is_interactive else "\n")
        console.print(Group(*finished, _joined(tail)), soft_wrap=True)
        console.file.write(typed)
        console.file.flush()
        self._above_prompt = len(tail), self._message

    # Typing

    @contextmanager
    def _user_types(self, what: Literal["prompt", "answer"]) -> Iterator[None]:
        with self._lock:
            self.end_message()
            waiting, self.waiting = self.waiting, None
            self.draw()
            self._typing, self.waiting = what, waiting
        answered = False
        try:
            with echo(on=True):
                yield
            answered = True
        finally:
            with self._lock:
                self._message = self._message.removeprefix(self._above_prompt[1])  # It stays on the screen.
                self._typing, self._above_prompt, self._changed = None, (0, ""), True
                if not answered:
                    self._console.line()

    def edit_line(self) -> str | None:
        """A line, or several pasted ones, from the main thread, with editing and history. None at the end of input."""
        with suppress(ImportError):
            readline = import_module("readline")  # Windows has none.
            # Python turns this off, and then each pasted line is entered by itself.
            readline.parse_and_bind(f"set enable-bracketed-paste {'on' if self._console.is_interactive else 'off'}")
        with suppress(EOFError), self._user_types("prompt"):
            return input(_PROMPT)
        return None

    async def ask(self, question: str) -> str | None:
        """A line typed after the question was shown. None if there is no keyboard. It can be cancelled."""
        with suppress(OSError, EOFError), self._user_types("answer"):
            return (await read_answer(question)).strip()
        return None


def _joined(lines: Lines) -> Segments:
    return Segments(segment for line in lines for segment in (*line, Segment.line()))


def _unpadded(line: list[Segment]) -> list[Segment]:
    """Spaces up to the margin would be copied with the text, and would wrap in a narrower window."""
    while line and not line[-1].text.strip():
        line.pop()
    return [*line[:-1], Segment(line[-1].text.rstrip(), line[-1].style)] if line else []
