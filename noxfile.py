"""Every task of the project. `nox -l` lists them."""

import os
import sys
from collections.abc import Sequence

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_existing_virtualenvs = True
nox.options.default_venv_backend = "venv"

PROJECT = nox.project.load_toml("pyproject.toml")
CORE_EXTRAS = ["pydantic", "codegen", "remote", "sql", "postgres", "otel"]
PEERS = "tests/interop"
REAL_AGENTS = "tests/real_agents"
ON_WINDOWS = [
    *("tests/windows", "tests/transports", "tests/client", "tests/proxy/test_programs.py"),
    *(f"tests/agent/test_{name}.py" for name in ("memory_store", "sqlite_store", "own_sessions", "tool_events")),
    *(f"tests/cli/test_{name}.py" for name in ("group", "mcp_config", "run", "serve", "trace", "validate")),
]
WORKERS = str(min(4, (os.cpu_count() or 1) + 1))


def install(session: nox.Session, extras: str, *groups: str, also: Sequence[str] = ()) -> None:
    # The tests start hundreds of interpreters, and none should compile the project afresh.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    project = f".[{extras}]" if extras else "."
    session.install("--quiet", "-e", project, *nox.project.dependency_groups(PROJECT, *groups), *also)


def install_peers(session: nox.Session, *groups: str) -> None:
    install(session, "all", "test", "peers", *groups)
    for folder in (PEERS, REAL_AGENTS):
        with session.chdir(folder):
            session.run_install(
                "npm", "install", "--no-package-lock", "--ignore-scripts", "--loglevel=error", external=True
            )


def pytest(session: nox.Session, *args: str) -> None:
    session.run("pytest", "-q", "-n", WORKERS, *args, *session.posargs)


@nox.session
def dev(session: nox.Session) -> None:
    """Make .nox/dev, one environment with all that any session needs. Needs Node."""
    install_peers(session, "lint", "stress", "hosts", "frameworks", "generation")


@nox.session
def generate(session: nox.Session) -> None:
    """Write generated/ from the pinned schemas. With `-- --check`, fail if it is stale."""
    install(session, "codegen", "generation")
    session.run("python", "-m", "acpgen.codegen.repo", "generate", *session.posargs)


@nox.session
def schema(session: nox.Session) -> None:
    """Move pins, as in `-- v1 v2 2.12.1`, if the toolkit can follow, and print what changed."""
    install(session, "all", "test", "generation")
    session.run("python", "-m", "acpgen.codegen.repo", "schema", *session.posargs)


@nox.session
def demo(session: nox.Session) -> None:
    """Run a streamed turn and a permission request against `acpgen demo`, in v1 and in v2."""
    install(session, "")
    session.run("python", "examples/tour.py")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests that need only Python. Use `--force-python` for another version."""
    install(session, ",".join(CORE_EXTRAS), "test", "generation")
    pytest(session)


@nox.session
def lowest(session: nox.Session) -> None:
    """The same tests, with the oldest release that each range allows. Use Python 3.11, for which they have wheels."""
    extras = PROJECT["project"]["optional-dependencies"]
    ranges = [*PROJECT["project"]["dependencies"], *(need for name in CORE_EXTRAS for need in extras[name])]
    oldest = [need.partition(",<")[0].replace(">=", "==") for need in ranges if ">=" in need]
    install(session, ",".join(CORE_EXTRAS), "test", also=oldest)
    # These compare generated files byte for byte, which holds only for the exact releases of the `generation` group.
    pytest(session, "--ignore", "tests/codegen/test_repo.py")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, strict mypy on the source, pyright on generated code, and the layers."""
    install(session, "all", "test", "lint", "frameworks", "generation")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    for platform in ("win32", "darwin"):
        session.run("mypy", "--platform", platform, "--cache-dir", f".mypy_cache/{platform}")
    session.run("pyright")
    session.run("lint-imports")
    pytest(session, "-m", "pyright")


@nox.session
def history(session: nox.Session) -> None:
    """Run turns on earlier published schemas and on invented later ones. Needs npm."""
    install(session, "all", "test", "generation")
    session.run("python", "-m", "acpgen.codegen.repo", "history", *session.posargs)
    if not session.posargs:
        pytest(session, "-m", "history", "tests/pins")


@nox.session
def interop(session: nox.Session) -> None:
    """Talk to the official SDKs and to real agents and clients. Needs Node."""
    install_peers(session)
    pytest(session, "-m", "interop")


@nox.session
def agents(session: nox.Session) -> None:
    """Drive the real Claude, Gemini and Codex agents on a mock model. Needs Linux and Node 22."""
    install_peers(session, "hosts", "frameworks")
    offline = f"{REAL_AGENTS}/offline.sh"
    session.run(offline, "pytest", "-q", "-n", WORKERS, "-m", "agents", REAL_AGENTS, *session.posargs, external=True)


@nox.session
def programs(session: nox.Session) -> None:
    """Run users' programs under asyncio.run, uvloop, eager tasks, uvicorn, pytest-asyncio and Jupyter."""
    install(session, ",".join(CORE_EXTRAS), "test", "hosts")
    pytest(session, "-m", "programs", "tests/programs", "tests/proxy")


@nox.session
def integrations(session: nox.Session) -> None:
    """Serve agents of the real frameworks on scripted models, and use real MCP servers."""
    install(session, "all", "test", "frameworks")
    pytest(session, "-m", "integrations")


@nox.session
def windows(session: nox.Session) -> None:
    """The stdio, client, store and command tests on a Windows CPython. On Linux, needs wine, wine64 and micromamba."""
    if sys.platform == "win32":
        install(session, "all", "test")
        pytest(session, *ON_WINDOWS)
        return
    extras = PROJECT["project"]["optional-dependencies"]
    tools = ("fastapi", "hypothesis", "jsonschema", "pytest", "trio", "trustme")
    needs = [*PROJECT["project"]["dependencies"], *extras["pydantic"], *extras["remote"], *extras["sql"]]
    needs += [need for need in nox.project.dependency_groups(PROJECT, "test") if need.startswith(tools)]
    # Each of these cases starts two interpreters, which is slow under Wine, to check one error message.
    slow = ["--deselect", "tests/cli/test_run.py::test_failures_are_explained"]
    arguments = ["-m", "pytest", "-q", "-n", WORKERS, *slow, *ON_WINDOWS, *session.posargs]
    session.run("python", "-m", "tests.windows.wine", session.cache_dir / "wine", *needs, "--", *arguments)


@nox.session
def package(session: nox.Session) -> None:
    """Build the wheel and sdist, and use them from outside the checkout."""
    install(session, "all", "test", "lint")
    pytest(session, "-m", "package")


@nox.session
def cluster(session: nox.Session) -> None:
    """Servers behind HAProxy and nginx, sharing PostgreSQL. Needs all three installed."""
    install(session, "all", "test")
    pytest(session, "-m", "cluster")


@nox.session
def stress(session: nox.Session) -> None:
    """Load and faults on loopback. With `-- --quick`, the short seeded part."""
    install(session, "all", "test", "peers", "stress")
    session.run("pytest", "-q", "-m", "stress", "tests/stress", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure beside the official SDKs and print ratios. Needs Node 22 and Linux."""
    install_peers(session)
    session.run("python", "-m", "benchmarks", *session.posargs)
