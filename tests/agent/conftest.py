import pytest


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def version(request):
    return request.param
