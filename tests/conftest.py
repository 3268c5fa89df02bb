import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import Home


@pytest.fixture
def scratch():
    """A folder that other users can enter, unlike `tmp_path`."""
    path = Path(tempfile.mkdtemp(prefix="schedd-test-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def home(scratch):
    home = Home(scratch / "home")
    yield home
    home.close()
    assert "Traceback" not in home.stderr()
