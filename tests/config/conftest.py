import os

import pytest

from schedd.config.job_file import load_jobs
from schedd.config.problems import ConfigError
from schedd.config.settings import load_settings


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def load(home):
    """The job that a file with this text, or these bytes, defines."""

    def load(content, name="job"):
        path = home.instance.jobs / f"{name}.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_jobs(path, load_settings(home.instance))[0]

    return load


@pytest.fixture
def refusal(load):
    def refusal(content):
        with pytest.raises(ConfigError) as caught:
            load(content)
        return caught.value

    return refusal
