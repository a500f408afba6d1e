"""Diffs between the versions: v1 has a file's old and new text, and v2 has a list of changes and a git patch."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from acpgen import v1, v2
from acpgen._shared.diffs import V1_TEXTS, patch_text
from acpgen._shared.patches import is_quick

_SECTION = re.compile(r"^diff --git ", re.MULTILINE)
_HUNK = re.compile(r"^@@.*\n", re.MULTILINE)
_FILE_NAME = re.compile(r"^(?:---|\+\+\+) (.*?)\t?$", re.MULTILINE)


def diffs_in(call: Any) -> list[v2.Diff]:
    """Those in the content of a tool call or its update."""
    return [item for item in call.content or () if isinstance(item, v2.Diff)]


def is_quick_to_patch(diff: v2.Diff) -> bool:
    texts = (diff.meta or {}).get(V1_TEXTS, {})
    return is_quick(texts.get("oldText"), texts.get("newText"))


def add_patch(diff: v2.Diff) -> None:
    """Give a diff that came from v1 the patch of its texts."""
    if (text := patch_text(diff)) is not None:
        diff.patch = v2.DiffPatch(format="git_patch", text=text)


def without_texts(meta: dict[str, Any] | None) -> dict[str, Any] | None:
    return {key: value for key, value in (meta or {}).items() if key != V1_TEXTS} or None


def split_diffs(content: Sequence[v2.ToolCallContent]) -> list[v2.ToolCallContent]:
    """Tool content in which each diff has one pair of texts, as `as_v1_diff` needs."""
    return [part for item in content for part in (_split(item) if isinstance(item, v2.Diff) else [item])]


def as_v1_diff(diff: Any) -> v1.Diff:
    texts = diff.meta[V1_TEXTS]
    return v1.Diff(
        path=diff.changes[0].path, old_text=texts["oldText"], new_text=texts["newText"], meta=without_texts(diff.meta)
    )


def _split(diff: v2.Diff) -> Iterator[v2.ToolCallContent]:
    """Each hunk becomes a diff of its own, which is how v1 agents give parts of a file. The rest becomes text."""
    from_texts = patch_text(replace(diff, patch=None))
    if from_texts is not None and (diff.patch is None or diff.patch.text == from_texts):
        yield diff
        return
    readable = diff.patch is not None and diff.patch.format == "git_patch"
    sections = [each for each in _SECTION.split(diff.patch.text) if each] if diff.patch and readable else []
    unused = dict(enumerate(sections))
    by_name = {name: index for index, each in unused.items() for name in _FILE_NAME.findall(_HUNK.split(each, 1)[0])}
    for position, change in enumerate(diff.changes):
        wire_path = getattr(change, "path", None)
        # A path that git has quoted or shortened is not found by name, and its place in the patch must do.
        index = by_name.get(wire_path, position if len(sections) == len(diff.changes) else -1)
        hunks = _HUNK.split(unused.get(index, ""))[1:] if wire_path else []
        if hunks:
            del unused[index]
        if not hunks or not isinstance(change, v2.AddDiffChange | v2.ModifyDiffChange):
            yield _text(_described(change))
        for old, new in map(_texts, hunks):
            texts = {"oldText": None if isinstance(change, v2.AddDiffChange) else old, "newText": new}
            yield v2.Diff(changes=[change], meta={**(diff.meta or {}), V1_TEXTS: texts})
    if diff.patch is not None and (not readable or any(map(_HUNK.search, unused.values()))):
        yield _text(diff.patch.text)


def _texts(hunk: str) -> tuple[str, str]:
    old: list[str] = []
    new: list[str] = []
    sides: tuple[list[str], ...] = ()
    for line in hunk.removesuffix("\n").split("\n"):
        if line.startswith("\\"):  # "No newline at end of file", of the line before.
            for side in sides:
                side[-1] = side[-1].removesuffix("\n")
            continue
        sides = (old,) if line.startswith("-") else (new,) if line.startswith("+") else (old, new)
        for side in sides:
            side.append(line[1:] + "\n")
    return "".join(old), "".join(new)


def paths_of(change: v2.DiffChange) -> list[str]:
    """The paths that a change names, also if it is of an unknown kind."""
    if isinstance(change, v2.OtherDiffChange):
        return [value for key in ("oldPath", "path") if isinstance(value := change.extra.get(key), str)]
    return [change.old_path, change.path] if isinstance(change, v2.DiffPathPairChange) else [change.path]


def _described(change: v2.DiffChange) -> str:
    return f"{change.operation.capitalize()} {' to '.join(paths_of(change))}"


def _text(text: str) -> v2.Content:
    return v2.Content(content=v2.TextContent(text=text))
