"""Whether any job follows a given one, found without loading every file."""

import json
import os
from contextlib import closing, suppress

from schedd.config.folder import scan
from schedd.config.job import Job
from schedd.config.load import load_job
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings
from schedd.config.tomlfile import read_text
from schedd.instance import Instance
from schedd.system.mounts import Mounts


def has_followers(instance: Instance, job: Job, settings: Settings) -> bool:
    """It looks in jobs.d and beside the job's file, but follows no link that might hang."""
    with closing(Mounts(instance.jobs)) as mounts:
        for folder in {str(instance.jobs), os.path.dirname(job.path)}:
            with suppress(OSError):
                for path in scan(folder).files.values():
                    may_hang = os.path.islink(path) and mounts.unsafe_mount(path)
                    if not may_hang and _follows(path, job.name, settings):
                        return True
    return False


def _follows(path: str, name: str, settings: Settings) -> bool:
    with suppress(ConfigError):
        text = read_text(path, check_trust=False)
        is_named = name in text or json.dumps(name)[1:-1] in text
        if is_named and ("depends_on" in text or "for_each" in text):
            other = load_job(path, settings, check_trust=False)
            return other.enabled and name in other.depends_on
    return False
