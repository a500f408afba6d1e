"""The diffs in tool calls, whichever version they came in."""

from acpgen import v2

V1_TEXTS = "acpgen/v1"
"""The key in a diff's `meta` under which the old and new text of a v1 diff are kept."""


def patch_text(diff: v2.Diff) -> str | None:
    """A diff as a git patch, if it has one.

    v1 sends texts, which stay in `diff.meta["acpgen/v1"]` as `oldText` and `newText`. If they are only a part of the
    file, `fragment` is true there, and the patch has line numbers only if the agent gave the part's `line`.
    """
    if diff.patch is not None:
        return diff.patch.text
    match (diff.meta or {}).get(V1_TEXTS), diff.changes:
        case {"oldText": str() | None as old, "newText": str(new), **rest}, [v2.DiffPathChange(path=path)]:
            from acpgen._shared.patches import fragment_patch, git_patch

            if rest.get("fragment") and old is not None:
                return fragment_patch(path, old, new, line if isinstance(line := rest.get("line"), int) else None)
            return git_patch(path, old, new)
    return None
