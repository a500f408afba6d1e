import asyncio
import inspect
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.platforms import WINE

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--asyncio-runner",
        choices=["plain", "eager", "uvloop", "anyio"],
        default="plain",
        help="What runs the asyncio tests: asyncio.run, the same with eager tasks or on uvloop, or anyio's runner.",
    )


def pytest_collection_modifyitems(items):
    for item in items:
        if sys.platform == "win32" and (mark := item.get_closest_marker("posix")):
            item.add_marker(pytest.mark.skip(reason=f"not on Windows: {mark.args[0]}"))
        if WINE and (mark := item.get_closest_marker("not_wine")):
            item.add_marker(pytest.mark.skip(reason=f"not under Wine: {mark.args[0]}"))
        if WINE and "trio" in map(str, getattr(getattr(item, "callspec", None), "params", {}).values()):
            item.add_marker(pytest.mark.skip(reason="not under Wine: trio does not start"))


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run asyncio tests as users run programs. anyio's runner tells sniffio the library, which can hide faults."""
    test, given = pyfuncitem.obj, pyfuncitem.funcargs
    runner = pyfuncitem.config.getoption("--asyncio-runner")
    if runner == "anyio" or given.get("anyio_backend") != "asyncio" or not inspect.iscoroutinefunction(test):
        return None
    if _has_running_loop_fixture():
        return None
    arguments = {name: given[name] for name in inspect.signature(test).parameters if name in given}
    with asyncio.Runner(loop_factory=lambda: _new_loop(runner)) as loop:
        loop.run(test(**arguments))
    return True


def _has_running_loop_fixture():
    """Whether an async fixture has started anyio's runner, so that the test must share its event loop."""
    import sniffio

    return sniffio.current_async_library_cvar.get() is not None


def _new_loop(runner):
    if runner == "uvloop":
        import uvloop

        return uvloop.new_event_loop()
    loop = asyncio.new_event_loop()
    if runner == "eager":
        loop.set_task_factory(asyncio.eager_task_factory)
    return loop
