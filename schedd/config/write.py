"""Adding and removing job files. A daemon notices by itself, since it watches the folder."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import tomli_w

from schedd.config.folder import folder_problem, prefix_of, stem_problem
from schedd.config.job_file import build_job
from schedd.config.problems import ConfigError
from schedd.config.search import locate, names_in, no_such_job
from schedd.config.settings import Settings, load_settings
from schedd.config.tomlfile import MAX_BYTES
from schedd.config.trust import distrust
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.system.files import sync
from schedd.text import printable

_SCRIPT_KEYS = ("command", "only_if")
_PRIVATE_KEYS = ("env", "ping")  # may hold passwords or tokens


class JobExists(ScheddError):
    pass


def render_job(table: Mapping[str, Any]) -> str:
    """The text of a job file.

    Tables are written as dotted keys. Under an [env] header, a key that someone later added at the
    end of the file would become a variable.
    """
    return _render(table, ())


def _render(table: Mapping[str, Any], within: tuple[str, ...]) -> str:
    """The keys below the header `within`, and then the tables that need headers of their own."""

    def under_header(*path: str, value: object) -> str:
        for name in reversed((*within, *path)):
            value = {name: value}
        return tomli_w.dumps(cast("dict[str, Any]", value))

    lines: list[str] = []
    tables: list[str] = []
    for name, value in table.items():
        if name == "steps":
            for step, keys in value.items():
                tables.append(under_header(name, step, value={}) + _render(keys, (name, step)))
        elif value and isinstance(value, dict):
            for key, item in value.items():
                if (text := tomli_w.dumps({key: item})).startswith("["):
                    tables.append(under_header(name, key, value=item))
                else:
                    lines.append(f"{name}.{text}")
        elif name in _SCRIPT_KEYS and _is_plain_script(value):
            lines.append(f"{name} = '''\n{value}'''\n")
        elif (text := tomli_w.dumps({name: value})).startswith("["):
            tables.append(under_header(name, value=value))
        else:
            lines.append(text)
    return "\n".join(["".join(lines), *tables])


def _is_plain_script(value: object) -> bool:
    """Whether it has several lines, which can stand in the file just as they are."""
    if not isinstance(value, str) or not value.endswith("\n") or "'''" in value:
        return False
    return value.replace("\n", "").isprintable()


class NewJobFile(NamedTuple):
    """A valid job file that is yet to be written."""

    path: str
    content: bytes
    private: bool  # only its owner may read it


def draft_job(
    name: str, path: str, table: Mapping[str, Any], settings: Settings, comment: str = ""
) -> NewJobFile:
    """Keys whose value is None are left out. Raises ConfigError."""
    table = {key: value for key, value in table.items() if value is not None}
    build_job(name, path, table, settings)
    heading = "".join(f"# {printable(line)}\n" for line in comment.splitlines())
    try:
        content = (heading + render_job(table)).encode()
    except TypeError:
        raise ConfigError(path, ["data: TOML has no null, and its keys are text"]) from None
    if len(content) > MAX_BYTES:
        raise ConfigError(path, [f"the file would be {len(content):,} bytes: the limit is 1 MiB"])
    return NewJobFile(path, content, _may_hold_secrets(table))


def _may_hold_secrets(table: Mapping[str, Any]) -> bool:
    """Whether a valid file has a private key: at its top, in a step or in an instance."""
    inner = (
        table[name].values() for name in ("steps", "instances") if isinstance(table.get(name), dict)
    )
    return any(map(table.get, _PRIVATE_KEYS)) or any(
        _may_hold_secrets(keys) for tables in inner for keys in tables
    )


def write_job(
    instance: Instance,
    name: str,
    table: Mapping[str, Any],
    *,
    replace: bool = False,
    settings: Settings | None = None,
    private: bool = False,
) -> Path:
    """Write the file whole or not at all. Keys whose value is None are left out.

    Only its owner can read a file that is `private` or may hold a password.
    """
    file, paths = locate(instance, name)
    if file != name and names_in(paths[0], file):
        what = _kind_of(name, file)
        raise ScheddError(f'"{printable(name)}" is {what}. Edit it in {printable(paths[0])}.')
    existing = paths if file == name else []
    path = existing[0] if existing else f"{instance.jobs}/{name}.toml"
    with _writing(path):
        if not stem_problem(name) and (problem := folder_problem(instance, prefix_of(name))):
            raise ScheddError(f"{problem}. Make the folder and that file first; it may be empty.")
    draft = draft_job(name, path, table, settings or load_settings(instance))
    with _writing(path):
        if existing and not replace:
            raise FileExistsError
        if existing and os.path.exists(path):
            private = private or not os.stat(path).st_mode & 0o004
        publish(instance, [draft._replace(private=draft.private or private)], replace=replace)
        for other in existing[1:]:
            os.unlink(other)
    return Path(path)


def _kind_of(name: str, file: str) -> str:
    return "a step" if ":" in name[len(file) :] else "an instance"


def publish(instance: Instance, drafts: Sequence[NewJobFile], *, replace: bool = False) -> None:
    """Write the files. Each appears whole, and all are on disk on return, with two syncs."""
    staged: list[str] = []
    with _writing(instance.jobs):
        _prepare_folder(instance)
        owner = os.stat(instance.jobs).st_uid
    folders = {os.path.dirname(draft.path) for draft in drafts}
    for folder in folders:
        # The daemon may be that of the folder's owner, as when root helps a user.
        if reason := distrust(folder, owner):
            raise ScheddError(f"the daemon would refuse this job: {reason}")
    try:
        for draft in drafts:
            staged.append(f"{os.path.dirname(draft.path)}/.{os.urandom(8).hex()}.tmp")
            with _writing(draft.path):
                _write_hidden(staged[-1], draft, owner)
        with _writing(instance.jobs):
            if len(staged) == 1:
                sync(staged[0])
            else:
                for folder in folders:
                    sync(folder, whole_file_system=True)
        for hidden, draft in zip(staged, drafts, strict=True):
            with _writing(draft.path):
                _move_into_place(hidden, draft.path, replace)
    finally:
        for hidden in staged:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(hidden)
    for folder in folders:
        with _writing(folder):
            sync(folder)


@contextlib.contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise JobExists(f"{path} already exists. Choose another name, or replace it.") from None
    except OSError as error:
        raise ScheddError(f"cannot write {path}: {error.strerror}") from None


def _prepare_folder(instance: Instance) -> None:
    if not os.path.isdir(instance.jobs):
        # The mode is given, since the daemon would refuse what a loose umask left.
        for folder in (*reversed(instance.jobs.parents), instance.jobs):
            if not folder.exists():
                folder.mkdir(0o755, exist_ok=True)


def _write_hidden(path: str, draft: NewJobFile, owner: int) -> None:
    mode = 0o600 if draft.private else 0o644
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        if owner and os.geteuid() == 0:  # or a user's daemon could not read what root added for it
            os.fchown(file.fileno(), owner, -1)
        file.write(draft.content)


def _move_into_place(hidden: str, path: str, replace: bool) -> None:
    if replace:
        os.rename(hidden, path)
    else:
        os.link(hidden, path)  # unlike a rename, it fails if another writer came first
        # Watchers read a file when its writer closes it under its real name.
        os.close(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK))


def removable(instance: Instance, name: str) -> list[str]:
    """The paths that `remove_job` would delete. Raises if the job has no file of its own."""
    file, paths = locate(instance, name)
    if not paths:
        raise no_such_job(instance, name)
    if file != name:
        raise ScheddError(
            f'"{printable(name)}" is {_kind_of(name, file)}, and has no file of its own. Delete it '
            f'from {printable(paths[0])}, or remove all of "{printable(file)}".'
        )
    return paths


def remove_job(instance: Instance, name: str) -> Path:
    """Delete the job's file; of a symlink, only the link. Its history and logs stay."""
    paths = removable(instance, name)
    for path in paths:
        try:
            os.unlink(path)
            sync(os.path.dirname(path))
        except OSError as error:
            raise ScheddError(f"cannot remove {path}: {error.strerror}") from None
    return Path(paths[0])
