"""Which jobs the names in `depends_on` stand for, in a sub-folder or among instances."""

from collections.abc import Callable, Container, Iterator

from schedd.config.job import Job

# The names of a file's instances, such as sync@acme, without their steps. Empty if it has none.
InstancesOf = Callable[[str], list[str]]


def resolved(job: Job, names: Container[str], instances_of: InstancesOf) -> Job:
    """The job with the full names of its parents, among all the `names` that there are now."""
    if job.step_of or not job.depends_on:
        return job
    values = {**job.values, **job.parents_as_typed}
    values.pop("parents_as_typed", None)
    typed = {key: values[key] for key in ("depends_on", "for_each") if key in values}
    meant = {name: _resolve_name(job, name, names, instances_of) for name in typed["depends_on"]}
    if each := typed.get("for_each"):
        if len(meant[each]) > 1:  # the items come from one parent
            meant[each] = [each]
        values["for_each"] = meant[each][0]
    values["depends_on"] = list(dict.fromkeys(name for found in meant.values() for name in found))
    if any(found != [name] for name, found in meant.items()):
        values["parents_as_typed"] = typed
    return job if values == job.values else Job(job.name, job.path, values)


def _resolve_name(
    job: Job, typed: str, names: Container[str], instances_of: InstancesOf
) -> list[str]:
    candidates = list(_full_names(job.name.rpartition("/")[0], typed))
    for name in candidates:
        # A job that shares its name with one further out means that one, and not itself.
        if name in names and name != job.name:
            return [name]
        for file, step in ((name, ""), _as_step(name)):
            instances = instances_of(file)
            if instances and job.instance is not None:
                if f"{file}@{job.instance}" != job.name:
                    return [f"{file}@{job.instance}{step}"]
            elif instances:
                return [head + step for head in instances]
    # What is not found is reported as it was typed. A job that names only itself is in a cycle.
    own = job.name.removesuffix(f"@{job.instance}") if job.instance else job.name
    return [job.name if own in candidates else typed]


def _full_names(folder: str, typed: str) -> Iterator[str]:
    """What a name could stand for, the nearest first."""
    if typed.startswith("/"):
        yield typed[1:]
    elif typed.startswith("./"):
        yield f"{folder}/{typed[2:]}" if folder else typed[2:]
    else:
        while folder:
            yield f"{folder}/{typed}"
            folder = folder.rpartition("/")[0]
        yield typed


def _as_step(name: str) -> tuple[str, str]:
    file, colon, step = name.rpartition(":")
    return file, colon + step
