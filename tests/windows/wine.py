"""Runs a Windows CPython on Linux, under Wine. `nox -s windows` uses this.

Usage: python -m tests.windows.wine FOLDER REQUIREMENT... -- ARGUMENT...
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.windows import random_dll

PYTHON = "3.12"
ROOT = Path(__file__).parents[2]
PORTIONS = ("runtime", "toolkit", "generated", "codegen")
_UNWANTED = (
    *("mscoree", "mshtml", "winemenubuilder.exe", "winedbg.exe", "explorer.exe"),
    *("winedevice.exe", "plugplay.exe"),
)
"""Parts of Wine that open windows, and its drivers, which double the time that Python takes to start."""


def windows_path(path):
    """Wine shows Linux's files as drive Z."""
    return "Z:" + str(path).replace("/", "\\")


def install(home, requirements):
    """Put a Windows CPython into `home`, with the requirements and this checkout, unless they are there already."""
    stamp, wanted = home / "installed.txt", "\n".join([PYTHON, str(ROOT), *requirements])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(home, ignore_errors=True)
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", home, "--platform", "win-64"]
    subprocess.run([*create, "--override-channels", "--channel", "conda-forge", f"python={PYTHON}"], check=True)
    # micromamba puts pip in Linux's place for it, which Wine would confuse with Lib.
    shutil.rmtree(home / "lib", ignore_errors=True)
    # Wine 8 aborts in this module. Without it, `platform` asks Windows in another way.
    (home / "DLLs/_wmi.pyd").unlink()
    (home / random_dll.NAME).write_bytes(random_dll.build())
    packages = home / "Lib/site-packages"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", packages]
    wheels = ["--platform", "win_amd64", "--python-version", PYTHON, "--only-binary", ":all:"]
    # pip reads environment markers as on Linux, and so leaves out colorama, which pytest and click need on Windows.
    subprocess.run([*pip, *wheels, *requirements, "colorama"], check=True)
    (packages / "acpgen.pth").write_text("".join(f"{windows_path(ROOT / portion)}\n" for portion in PORTIONS))
    (packages / "acpgen-0.dist-info").mkdir()
    (packages / "acpgen-0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acpgen\nVersion: 0\n")
    (home / "acpgen.cmd").write_text("@python -m acpgen.cli %*\n")
    stamp.write_text(wanted)


@contextmanager
def booted(home, prefix):
    """The environment in which `wine` runs that Python. Leaving the block ends every process of the prefix."""
    search = ";".join(windows_path(home / folder) for folder in (".", "Library/bin"))
    env = os.environ | {"WINEPREFIX": str(prefix), "WINEPATH": search, "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    env["WINEDLLOVERRIDES"] = ",".join(_UNWANTED) + "="
    for name in ("DISPLAY", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE", "PYTHONUTF8", "PYTHONIOENCODING", "TMPDIR"):
        env.pop(name, None)

    def quietly(*command, check=True):
        null = subprocess.DEVNULL
        subprocess.run(command, env=env, stdin=null, stdout=null, stderr=null, check=check)

    prefix.mkdir(parents=True, exist_ok=True)
    try:
        # This starts Wine's services, which would otherwise inherit the first program's pipes and keep them open.
        quietly("wineserver", "--persistent")
        quietly("wine", "winecfg", "-v", "win10")
        yield env
    finally:
        quietly("wineserver", "--kill", check=False)
        quietly("wineserver", "--wait")


def run(command, env):
    """Run a Windows program with pipes, as Python under Wine cannot start on some kinds of standard stream."""
    pipe = subprocess.PIPE
    program = subprocess.Popen(["wine", *command], env=env, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
    program.stdin.close()
    while data := program.stdout.read1():
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    return program.wait()


def main(folder, *words):
    if missing := [name for name in ("wine", "wineserver", "micromamba") if not shutil.which(name)]:
        sys.exit(f"not on PATH: {', '.join(missing)}. Install wine, wine64 and micromamba.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    home, split = Path(folder).absolute() / "python", words.index("--")
    install(home, words[:split])
    with booted(home, home.with_name("prefix")) as env:
        return run([home / "python.exe", *words[split + 1 :]], env)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
