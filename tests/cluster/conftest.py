from contextlib import ExitStack

import pytest


@pytest.fixture(scope="session")
def database():
    from tests.cluster.postgres import Postgres

    with Postgres(fsync=False) as server:
        yield server.database()


@pytest.fixture(scope="session")
def _cluster(database, tmp_path_factory):
    from tests.cluster.programs import Cluster

    with ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("cluster"), database)


@pytest.fixture
def cluster(_cluster):
    _cluster.heal()
    return _cluster
