"""An agent's text, made safe to show."""

import re

from acpgen.rpc.errors import printable

_has_controls = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]").search
_NOT_ASCII = re.compile("[^\x00-\x7f]")
_BLANK_LETTERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Characters that show as nothing, although `str.isprintable` passes them."""
_EMOJI_STYLE = re.compile("(?<=[\u2190-\u27bf\U0001f300-\U0001faff])\ufe0f")
"""After a symbol, this selector only asks for its coloured form."""


class Prose:
    """Spells out the control characters of streamed text. A carriage return passes only before a line feed."""

    def __init__(self) -> None:
        self._held = ""

    def safe(self, text: str) -> str:
        if not self._held and not _has_controls(text):
            return text
        text = self._held + text
        text, self._held = (text[:-1], "\r") if text.endswith("\r") else (text, "")
        return "\r\n".join(map(printable, text.split("\r\n")))

    def rest(self) -> str:
        held, self._held = self._held, ""
        return printable(held)


def visible(text: str) -> str:
    """For what the user decides on: characters that hide or reorder text are spelled out, as control characters are."""
    return _NOT_ASCII.sub(_spelled_if_hidden, _EMOJI_STYLE.sub("", printable(text)))


def _spelled_if_hidden(found: re.Match[str]) -> str:
    character = found[0]
    hidden = not character.isprintable() or _BLANK_LETTERS.match(character)
    return ascii(character)[1:-1] if hidden else character


def one_line(text: str) -> str:
    return visible(" ".join(text.split()))
