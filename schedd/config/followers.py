"""Whether any job follows a given one, found without loading every file."""

import json
import os
from collections.abc import Iterable
from contextlib import closing, suppress

from schedd.config.folder import prefix_of, root_of, scan, stem
from schedd.config.job import Job
from schedd.config.job_file import load_jobs
from schedd.config.parents import resolved
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings
from schedd.config.tomlfile import read_bytes
from schedd.instance import Instance
from schedd.system.mounts import Mounts


def has_followers(instance: Instance, job: Job, settings: Settings) -> bool:
    """Whether an enabled job in jobs.d, or in the job's own top folder, depends on this one."""
    with closing(Mounts(instance.jobs)) as mounts:

        def obstacle(path: str, _: str) -> str:  # a link to a network mount might hang
            return (os.path.islink(path) and mounts.unsafe_mount(path)) or ""

        for folder in {str(instance.jobs), root_of(job.path, job.name)}:
            with suppress(OSError):
                listing = scan(folder, obstacle)
                for file, path in listing.files.items():
                    is_safe = path not in listing.links or not obstacle(path, file)
                    if is_safe and _follows(path, file, job, listing.files, settings):
                        return True
    return False


def _follows(path: str, file: str, job: Job, files: Iterable[str], settings: Settings) -> bool:
    try:
        content = read_bytes(path)
        if b"depends_on" not in content and b"for_each" not in content:
            return False
        own_stem = stem(job.path)
        if own_stem.encode() in content or json.dumps(own_stem)[1:-1].encode() in content:
            own_file = prefix_of(job.name) + own_stem
            instances = {own_file: [job.name]} if job.instance else {}
            names = {job.name, *files} - instances.keys()
            others = load_jobs(path, settings, check_trust=False, prefix=prefix_of(file))
            return any(
                job.name in resolved(other, names, lambda it: instances.get(it, [])).depends_on
                for other in others
                if other.enabled
            )
    except (ConfigError, OSError):
        pass
    return False
