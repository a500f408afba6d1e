"""Run the benchmark suites and print their tables."""

import argparse
import compileall
import re
from importlib import import_module
from pathlib import Path

from benchmarks import report

ROOT = Path(__file__).parent.parent
SUITES = {
    "turns": ("turns", "measure"),
    "recorded": ("turns", "recorded"),
    "stdio": ("stdio", "workloads"),
    "inputs": ("stdio", "inputs"),
    "layers": ("layers", "measure"),
    "remote": ("remote", "measure"),
    "forwarding": ("forwarding", "measure"),
    "integrations": ("integrations", "measure"),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
parser.add_argument("--rounds", type=int, default=3, help="samples behind each median")
parser.add_argument("--write", action="store_true", help="put the tables and the chart into docs/performance.md")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"no such suite: {min(unknown)}")

# As pip does for the SDKs that it installs, so that start-up compares like with like.
for folder in ("runtime", "toolkit", "generated"):
    compileall.compile_dir(ROOT / folder, quiet=1)

charted = {}
for suite in options.suites or SUITES:
    module, function = SUITES[suite]
    rows = getattr(import_module(f"benchmarks.{module}"), function)(options.rounds)
    table = report.table(rows)
    print(f"\n## {suite}\n\n{table}", flush=True)
    if suite in ("turns", "stdio", "remote"):
        charted[suite] = {report.charted(suite, row): figures for row, figures in rows.items() if row in report.TARGETS}
    if options.write:
        page = ROOT / "docs" / "performance.md"
        before, opening, _, closing, after = re.split(
            rf"(<!-- {suite} -->\n)(.*?)(<!-- end -->)", page.read_text(), flags=re.S
        )
        page.write_text(f"{before}{opening}{table}\n{closing}{after}")
if options.write and len(charted) == 3:
    (ROOT / "docs" / "performance.svg").write_text(
        report.chart(charted["turns"] | charted["stdio"] | charted["remote"])
    )
