"""Every Python example in the manual runs, and every link in it leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MARKS = dict.fromkeys(["integrations.md", "mcp.md"], pytest.mark.integrations)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    ("page", "index"),
    [
        pytest.param(page, n, id=f"{page.name}-{n + 1}", marks=MARKS.get(page.name, ()))
        for page in PAGES
        for n in range(len(examples(page)))
    ],
)
def test_example_runs(page, index, tmp_path):
    *earlier, code = examples(page)[: index + 1]
    for block in earlier:
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
    script = tmp_path / "_example.py"
    script.write_text(code, encoding="utf-8")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, script], cwd=tmp_path, env=env, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
