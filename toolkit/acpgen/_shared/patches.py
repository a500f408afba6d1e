"""Git patches from old and new text, in the form that v2 asks for: absolute paths with no `a/` or `b/` prefix."""

from collections.abc import Iterator
from io import StringIO

from acpgen._shared._line_matching import common_lines
from acpgen._shared.worker_threads import WorkerThreads

_CONTEXT = 3
_QUICK_CHARACTERS, _QUICK_LINES = 200_000, 4000
"""Two texts that together are within both of these are compared in a few milliseconds at worst."""
_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))
_NO_NEWLINE = "\n\\ No newline at end of file\n"

_threads = WorkerThreads(2)

Change = tuple[int, int, int, int]
"""The old lines from the first number to the second give way to the new lines from the third to the fourth."""


def git_patch(path: str, old: str | None, new: str | None) -> str:
    """One `diff --git` section for a whole file. None stands for a file that is absent."""
    return _header(path, old, new) + _body(old or "", new or "", first_line=1)


async def git_patch_async(path: str, old: str | None, new: str | None) -> str:
    """Like `git_patch`, but large texts are compared in a thread."""
    return git_patch(path, old, new) if is_quick(old, new) else await _threads.run(git_patch, path, old, new)


def is_quick(old: str | None, new: str | None) -> bool:
    """Whether these texts are small enough to compare on the event loop."""
    old, new = old or "", new or ""
    return len(old) + len(new) <= _QUICK_CHARACTERS and old.count("\n") + new.count("\n") <= _QUICK_LINES


def fragment_patch(path: str, old: str | None, new: str | None, line: int | None = None) -> str:
    """A patch for texts that may be only part of a file, so it says nothing of how the file ends.

    `line` is where the texts start, counted from 1. Without it, hunks have no line numbers.
    """
    old, new = (text + "\n" if text and not text.endswith("\n") else text for text in (old, new))
    return _header(path, old, new) + _body(old or "", new or "", first_line=line)


def _header(path: str, old: str | None, new: str | None) -> str:
    name = _quoted(path)
    header = f"diff --git {name} {name}\n"
    if old is None or new is None:
        header += f"{'new' if old is None else 'deleted'} file mode 100644\n"
    if (old or "") != (new or ""):
        label = name + "\t" * (" " in path)
        header += f"--- {'/dev/null' if old is None else label}\n+++ {'/dev/null' if new is None else label}\n"
    return header


def _quoted(path: str) -> str:
    if path.isascii() and path.isprintable() and '"' not in path and "\\" not in path:
        return path
    escaped = "".join(
        f"\\{_ESCAPES[byte]}" if byte in _ESCAPES else chr(byte) if 0x20 <= byte < 0x7F else f"\\{byte:03o}"
        for byte in path.encode(errors="replace")
    )
    return f'"{escaped}"'


def _body(old: str, new: str, first_line: int | None) -> str:
    """The hunks. Only the part between the texts' common start and common end is split into lines."""
    if old == new:
        return ""
    start = old.rfind("\n", 0, _first_difference(old, new)) + 1
    end = old.find("\n", _last_difference(old, new, start)) + 1 or len(old)
    before, after = _lines(old[start:end]), _lines(new[start : len(new) - len(old) + end])

    lead_start, trail_end = start, end
    for _ in range(_CONTEXT):
        lead_start = old.rfind("\n", 0, max(0, lead_start - 1)) + 1
        trail_end = old.find("\n", trail_end) + 1 or len(old)
    lead, trail = _lines(old[lead_start:start]), _lines(old[end:trail_end])
    changes = _changes(before, after, len(lead))
    before, after = lead + before + trail, lead + after + trail
    skipped = None if first_line is None else first_line - 1 + old.count("\n", 0, lead_start)
    return "".join([part for hunk in _hunks(changes) for part in _render(hunk, before, after, skipped)])


def _first_difference(old: str, new: str) -> int:
    """The length of the texts' common start, by bisection."""
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        if old.startswith(new[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low


def _last_difference(old: str, new: str, start: int) -> int:
    """Where in `old` the texts' common end begins, which is not before `start` in either."""
    growth = len(new) - len(old)
    low, high = start + max(0, -growth), len(old)
    while low < high:
        middle = (low + high) // 2
        if new.startswith(old[middle:high], middle + growth):
            high = middle
        else:
            low = middle + 1
    return high


def _lines(text: str) -> list[str]:
    """Git ends a line at a line feed only, unlike `str.splitlines`."""
    return StringIO(text, newline="\n").readlines()


def _changes(old: list[str], new: list[str], offset: int) -> list[Change]:
    changes = []
    old_at = new_at = 0
    for a, b in [*common_lines(old, new), (len(old), len(new))]:
        if a > old_at or b > new_at:
            changes.append((offset + old_at, offset + a, offset + new_at, offset + b))
        old_at, new_at = a + 1, b + 1
    return changes


def _hunks(changes: list[Change]) -> list[list[Change]]:
    hunks: list[list[Change]] = []
    for change in changes:
        if hunks and change[0] - hunks[-1][-1][1] <= 2 * _CONTEXT:
            hunks[-1].append(change)
        else:
            hunks.append([change])
    return hunks


def _render(hunk: list[Change], old: list[str], new: list[str], skipped: int | None) -> Iterator[str]:
    """`skipped` is how many lines of the file come before these lists, if that is known."""
    first, last = hunk[0], hunk[-1]
    lead, trail = min(_CONTEXT, first[0]), min(_CONTEXT, len(old) - last[1])
    if skipped is None:
        yield "@@ @@\n"
    else:
        removed = _range(skipped + first[0] - lead, skipped + last[1] + trail)
        yield f"@@ -{removed} +{_range(skipped + first[2] - lead, skipped + last[3] + trail)} @@\n"
    at = first[0] - lead
    for old_start, old_end, new_start, new_end in hunk:
        yield _marked(" ", old[at:old_start])
        yield _marked("-", old[old_start:old_end])
        yield _marked("+", new[new_start:new_end])
        at = old_end
    yield _marked(" ", old[at : at + trail])


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> str:
    return mark + mark.join(lines) + ("" if lines[-1][-1] == "\n" else _NO_NEWLINE) if lines else ""
