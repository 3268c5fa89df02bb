import pytest

from tests.cluster.group import new_group


@pytest.fixture
def group():
    with new_group() as group:
        yield group


@pytest.fixture
def server(group):
    return group.server()
