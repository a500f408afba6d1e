"""The size of a run, and the figures that it prints at its end."""

import sys

import pytest

if sys.platform == "linux":
    import resource
else:
    collect_ignore_glob = ["*"]  # These tests read /proc and set resource limits.

FIGURES = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run the short, seeded part of the stress tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick", False):
        wanted = {item: getattr(item.module, "in_quick_run", None) for item in items}
        items[:] = [item for item, test in wanted.items() if test is None or test(**item.callspec.params)]
        config.hook.pytest_deselected(items=[*wanted.keys() - items])


def pytest_terminal_summary(terminalreporter, config):
    if figures := config.stash.get(FIGURES, None):
        terminalreporter.section("figures")
        terminalreporter.write_line("\n".join(figures))


@pytest.fixture
def sized(request):
    """`sized(full, quick)` is the value for this run."""
    return lambda full, quick: quick if request.config.getoption("--quick", False) else full


@pytest.fixture
def report(request):
    figures = request.config.stash.setdefault(FIGURES, [])
    return lambda text: figures.append(f"{request.node.name.removeprefix('test_')}: {text}")


@pytest.fixture(autouse=True, scope="session")
def enough_descriptors():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 20_000), hard))
