import pytest

from tests.support import new_home, scratch_folder


@pytest.fixture
def scratch():
    with scratch_folder() as path:
        yield path


@pytest.fixture
def home(scratch):
    with new_home(scratch / "home") as home:
        yield home
