import os
import signal

import hypothesis
import pytest

from tests.support import new_home, scratch_folder

pytest_plugins = ["tests.diagnosis", "tests.selection"]


def pytest_configure():
    # The same examples every time, and no time limit that a busy machine could miss.
    hypothesis.settings.load_profile("ci")
    os.environ.pop("SUDO_USER", None)  # or `sudo make test` would sign every pause
    # A suite that is started in the background inherits these as ignored, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def scratch():
    with scratch_folder() as path:
        yield path


@pytest.fixture
def home(scratch):
    with new_home(scratch / "home") as home:
        yield home
