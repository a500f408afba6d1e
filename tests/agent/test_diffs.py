"""Git itself judges the patches."""

import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from acpgen._shared.patches import git_patch

lines = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "é\r\n", "x\fy\n", "-- z\n", "end"]), max_size=30).map(
    "".join
)
LONG = "".join(f"line {number}\n" for number in range(6000))


@settings(max_examples=60)
@given(old=st.none() | lines, new=st.none() | lines, name=st.sampled_from(["plain", "a b", 'q"\\', "é\t\n"]))
@example(old=LONG, new=f"first\n{LONG}last\n", name="plain")
@example(
    old=LONG, new=LONG.replace("line 100\n", "").replace("line 106\n", "x\n").replace("line 200\n", ""), name="a b"
)
def test_a_patch_turns_the_old_text_into_the_new(tmp_path_factory, old, new, name):
    if not (old or new) or old == new:
        return
    folder = tmp_path_factory.mktemp("patch")
    file = folder / name
    if old is not None:
        file.write_bytes(old.encode())
    patch = git_patch(f"/project/{name}", old, new).encode()
    subprocess.run(["git", "apply", "-p2", "--whitespace=nowarn"], input=patch, cwd=folder, check=True)
    assert (file.read_bytes().decode() if file.exists() else None) == new


@pytest.mark.parametrize(("old", "new", "mode"), [(None, "", "new"), ("", None, "deleted")])
def test_an_empty_file_has_a_header_alone(old, new, mode):
    assert git_patch("/a", old, new) == f"diff --git /a /a\n{mode} file mode 100644\n"
