import pytest


@pytest.fixture(params=[True, False], ids=["shortcut", "queued"])
def shortcut(request):
    return request.param
