"""Git patches from old and new text, in the form that v2 asks for: absolute paths with no prefix (MAP-8)."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

_CONTEXT = 3
_MAX_COMPARED = 25_000_000
"""Old lines times new lines. Matching can be quadratic, so a larger change is shown as one replaced block."""

_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))

Change = tuple[int, int, int, int]
"""The old lines from the first number to the second give way to the new lines from the third to the fourth."""


def git_patch(path: str, old: str | None, new: str | None) -> str:
    """One `diff --git` section. None stands for a file that is absent."""
    name = _quoted(path)
    parts = [f"diff --git {name} {name}\n"]
    if old is None or new is None:
        parts.append(f"{'new' if old is None else 'deleted'} file mode 100644\n")
    before, after = _lines(old), _lines(new)
    if before != after:
        label = name + "\t" * (" " in path)
        parts.append(f"--- {'/dev/null' if old is None else label}\n+++ {'/dev/null' if new is None else label}\n")
        for hunk in _hunks(_changes(before, after)):
            parts += _render(hunk, before, after)
    return "".join(parts)


def _quoted(path: str) -> str:
    escaped = "".join(
        f"\\{_ESCAPES[byte]}" if byte in _ESCAPES else chr(byte) if 0x20 <= byte < 0x7F else f"\\{byte:03o}"
        for byte in path.encode(errors="replace")
    )
    return path if escaped == path else f'"{escaped}"'


def _lines(text: str | None) -> list[str]:
    """Git ends a line at a line feed only, unlike `str.splitlines`."""
    return re.findall(r"[^\n]*\n|[^\n]+", text or "")


def _shared(old: list[str], new: list[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _changes(old: list[str], new: list[str]) -> list[Change]:
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) * len(new) > _MAX_COMPARED:
        return [(head, head + len(old), head, head + len(new))]
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [(head + a, head + b, head + c, head + d) for tag, a, b, c, d in steps if tag != "equal"]


def _hunks(changes: list[Change]) -> list[list[Change]]:
    hunks: list[list[Change]] = []
    for change in changes:
        if hunks and change[0] - hunks[-1][-1][1] <= 2 * _CONTEXT:
            hunks[-1].append(change)
        else:
            hunks.append([change])
    return hunks


def _render(hunk: list[Change], old: list[str], new: list[str]) -> Iterator[str]:
    first, last = hunk[0], hunk[-1]
    lead, trail = min(_CONTEXT, first[0]), min(_CONTEXT, len(old) - last[1])
    yield f"@@ -{_range(first[0] - lead, last[1] + trail)} +{_range(first[2] - lead, last[3] + trail)} @@\n"
    at = first[0] - lead
    for old_start, old_end, new_start, new_end in hunk:
        yield from _marked(" ", old[at:old_start])
        yield from _marked("-", old[old_start:old_end])
        yield from _marked("+", new[new_start:new_end])
        at = old_end
    yield from _marked(" ", old[at : at + trail])


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    return (mark + line if line[-1] == "\n" else f"{mark}{line}\n\\ No newline at end of file\n" for line in lines)
