"""Git itself judges whether a patch is true, and an exact longest common subsequence whether it is short."""

import random
import subprocess
import threading

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Indel

from acpgen._shared import patches
from acpgen._shared.patches import fragment_patch, git_patch, git_patch_async

lines = st.lists(
    st.sampled_from(["a\n", "b\n", "c\n", "\n", "é\r\n", "x\fy\n", "\r", "-- z\n", "end"]), max_size=30
).map("".join)
LONG = "".join(f"line {number}\n" for number in range(6000))


def applied(folder, name, old, patch):
    file = folder / name
    if old is not None:
        file.write_bytes(old.encode())
    subprocess.run(["git", "apply", "-p2", "--whitespace=nowarn"], input=patch.encode(), cwd=folder, check=True)
    return file.read_bytes().decode() if file.exists() else None


def changed_lines(patch):
    return sum(line[:1] in ("+", "-") for line in patch.partition("\n@@")[2].split("\n"))


def edited(old, count, rng):
    new = list(old)
    for _ in range(count):
        at = rng.randrange(len(new))
        new[at : at + rng.randrange(3)] = rng.choices(old, k=rng.randrange(3))
    return new


def large_texts(size):
    """Pairs of texts, as a number for each line, that mislead one shortcut or another."""
    rng = random.Random(size)
    unique, coin = list(range(size)), rng.choices(range(2), k=size)
    periodic, third = [at % 7 for at in unique], size // 3
    return {
        "two edits": (unique, [-1, *unique[1:-1], -2]),
        "scattered edits": (unique, edited(unique, size // 50, rng)),
        "moved block": (unique, unique[third:] + unique[:third]),
        "shuffled": (unique, rng.sample(unique, size)),
        "periodic": (periodic, edited(periodic, size // 500, rng)),
        "two lines, edited": (coin, edited(coin, size // 100, rng)),
        "two lines, a third cut": (coin, edited(coin[:third] + coin[2 * third :], 20, rng)),
        "two lines, unrelated": (coin, rng.choices(range(2), k=size)),
        "one unique line moved": ([-1, *periodic], [*periodic, -1]),
        "two halves swapped": ([0] * third + [1] * 2 * third, [1] * 2 * third + [0] * third),
    }


@settings(max_examples=60)
@given(old=st.none() | lines, new=st.none() | lines, name=st.sampled_from(["plain", "a b", 'q"\\', "é\t\n"]))
@example(old=LONG, new=f"first\n{LONG}last\n", name="plain")
@example(
    old=LONG, new=LONG.replace("line 100\n", "").replace("line 106\n", "x\n").replace("line 200\n", ""), name="a b"
)
def test_a_patch_turns_the_old_text_into_the_new(tmp_path_factory, old, new, name):
    if (old or new) and old != new:
        patch = git_patch(f"/project/{name}", old, new)
        assert applied(tmp_path_factory.mktemp("patch"), name, old, patch) == new


@given(old=lines, new=lines)
def test_a_small_patch_is_minimal(old, new):
    before, after = ([line + b"\n" for line in text.encode().split(b"\n")] for text in (old, new))
    for split in (before, after):
        split[-1:] = [split[-1][:-1]] if split[-1] != b"\n" else []
    assert changed_lines(git_patch("/a", old, new)) == Indel.distance(before, after)


@pytest.mark.parametrize("size", [15_000, pytest.param(100_000, marks=pytest.mark.stress)])
def test_a_large_patch_is_true_and_near_minimal(tmp_path, size):
    for case, texts in large_texts(size).items():
        old, new = ("".join([f"{line}\n" for line in text]) for text in texts)
        patch = git_patch("/project/a", old, new)
        assert applied(tmp_path, "a", old, patch) == new, case
        assert changed_lines(patch) <= 1.1 * Indel.distance(*([line + 2 for line in text] for text in texts)), case


@pytest.mark.anyio
async def test_only_large_texts_leave_the_event_loop(monkeypatch):
    threads = []
    monkeypatch.setattr(patches, "git_patch", lambda *_: threads.append(threading.current_thread()))
    for text in ("a line of a small file\n" * 260, "\n" * 5000, "x" * 300_000):
        await git_patch_async("/a", text, text + "more")
    assert [thread is threading.current_thread() for thread in threads] == [True, False, False]


@pytest.mark.parametrize(("old", "new", "mode"), [(None, "", "new"), ("", None, "deleted")])
def test_an_empty_file_has_a_header_alone(old, new, mode):
    assert git_patch("/a", old, new) == f"diff --git /a /a\n{mode} file mode 100644\n"


@pytest.mark.parametrize(("line", "header"), [(None, "@@ @@"), (21, "@@ -21,1 +21,2 @@")])
def test_a_fragment_claims_no_line_numbers_or_file_ending_that_it_does_not_know(line, header):
    patch = fragment_patch("/a", "hello", "hello\nthere", line)
    assert patch == f"diff --git /a /a\n--- /a\n+++ /a\n{header}\n hello\n+there\n"
