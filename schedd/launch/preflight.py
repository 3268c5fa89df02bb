"""What would make every run of a job fail, found by preparing its launch and running none of it."""

import os
import re
from collections.abc import Callable, Generator, Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Literal, NamedTuple, cast

from schedd.config.job import Job
from schedd.config.problems import shown
from schedd.errors import ScheddError
from schedd.launch import envfile, event_checks, inspection
from schedd.launch.accounts import Account
from schedd.launch.blocking import Preparer
from schedd.launch.inspection import Target
from schedd.launch.resolver import first_word
from schedd.launch.sizes import TooLong
from schedd.launch.syntax import file_problem, option_error, syntax_error
from schedd.launch.variables import read_env_file, read_secret, read_systemd_env_file, read_text
from schedd.runner.cgroups import CONTROLLERS, limits_of
from schedd.runner.protocol import Spec
from schedd.system import scope

_SHELLS = ("sh", "dash", "bash", "ash", "ksh", "zsh")
_READ_SCRIPTS = (*_SHELLS, "perl", "ruby", "php")  # their first argument is a file
_PLAIN_WORDS = re.compile(r"\s*((?:[\w./+-]++(?:[ \t]++|(?=[;|&\n])|$))++)")


class Problem(NamedTuple):
    # What is missing may be there by the next slot. What is there and wrong is an error.
    level: Literal["error", "warning"]
    message: str


class Preflight:
    def __init__(self, preparer: Preparer, daemon_uid: int) -> None:
        self._preparer, self._daemon_uid = preparer, daemon_uid
        self.partly_checked = 0  # jobs whose user we could not stand in for

    def problems(
        self, job: Job, *, is_installed: bool = True, flow: Job | None = None
    ) -> list[Problem]:
        """Find the job's problems. Unless it is installed, this daemon's rights do not count.

        A step's `flow` is its file's job, whose watched files go to the first step.
        """
        watch = [] if job.steps else job.watch
        if flow and flow.steps[0] == job.name:
            watch = flow.watch
        found = [Problem("warning", text) for text in self._enqueuers(job)]
        found += (Problem("warning", text) for text in self._events(job, watch) if text)
        if job.steps:  # it starts no process of its own
            return found
        try:
            account = self._preparer.account(job.user or str(self._daemon_uid), job.group)
            if is_installed:
                found += (Problem("warning", text) for text in self._passed_variables(job))
                found += (Problem("warning", text) for text in self._privileges(job, account))
            for problem in self._launch(job, account, watch):
                found.append(problem)
        except ScheddError as error:
            found.append(Problem("error" if isinstance(error, TooLong) else "warning", str(error)))
        return list(dict.fromkeys(found))

    def _events(self, job: Job, watch: list[str]) -> Iterator[str | None]:
        call, uid = self._preparer.call, self._daemon_uid
        try:
            for pattern in watch:
                account = self._preparer.account(job.user or str(uid), job.group)
                yield call("watch", pattern, event_checks.watch_problem, pattern, account)
            if path := job.webhook and job.webhook["secret_file"]:
                yield call("webhook.secret_file", path, event_checks.secret_problem, path, uid)
        except ScheddError as error:
            yield str(error)

    def _enqueuers(self, job: Job) -> Iterator[str]:
        for user in job.enqueue_users:
            try:
                self._preparer.account(user, None)
            except ScheddError as error:
                yield f"enqueue_users: {error}"
        yield from self.unknown_names("operators", job.operators)

    def unknown_names(self, key: str, names: list[str]) -> Iterator[str]:
        """A warning for each user, or "@" and a group, that this host does not know."""
        for name in names:
            try:
                self._preparer.account(*((None, name[1:]) if name[0] == "@" else (name, None)))
            except ScheddError as error:
                yield f"{key}: {error}"

    def _passed_variables(self, job: Job) -> Iterator[str]:
        offered = self._preparer.daemon_variables if job.pass_env else None
        if offered and (missing := [name for name in job.pass_env if name not in offered]):
            yield f"pass_env: the daemon has no {', '.join(missing)}, so the job gets none"

    def _privileges(self, job: Job, account: Account) -> Iterator[str]:
        if self._daemon_uid == 0:
            return
        own = self._preparer.account(str(self._daemon_uid), None)
        if (account.uid, account.gid) != (own.uid, own.gid):
            yield f"user, group: the daemon runs as {own.name}, and only root can change them"
        if job.nice < 0:
            yield f"nice = {job.nice}: the daemon runs as {own.name}, and only root can go below 0"
        if (job.io_priority or "").startswith("realtime"):
            yield f"io_priority: the daemon runs as {own.name}, and only root can have realtime"

    def _launch(self, job: Job, account: Account, watch: list[str]) -> Iterator[Problem]:
        is_exact = os.geteuid() == 0 or account.is_ours
        if not is_exact:
            self.partly_checked += 1
            account = account._replace(uid=os.geteuid(), gid=os.getegid())
        # The rest is prepared without the files that fail, so that one check finds it all.
        env_files, secrets = [], {}
        for path in job.env_file:
            if (yield from self._file("env_file", path, account, is_exact)):
                env_files.append(path)
        for name, path in job.secrets.items():
            if (yield from self._file("secret", path, account, is_exact)):
                secrets[name] = path
        systemd_files = []
        for path in job.systemd_env_file:
            if (yield from self._file("systemd_env_file", path, account, is_exact)):
                systemd_files.append(path)
        readable = {"env_file": env_files, "systemd_env_file": systemd_files, "secrets": secrets}
        rest = Job(job.name, job.path, job.values | readable)
        knows_env = env_files == job.env_file and systemd_files == job.systemd_env_file
        spec = self._preparer.spec(rest, account)
        programs = {"command": spec}
        if "only_if" in spec:
            from schedd.runner.condition import condition_spec

            programs["only_if"] = condition_spec(spec)
        for key, program in programs.items():
            paths = _Paths(self._preparer, program, account, is_exact, knows_env)
            messages = list(paths.problems(job, key))
            if "sandbox" in spec and is_exact and os.geteuid() in (0, self._daemon_uid):
                messages += paths.in_sandbox(watch)
            for message in (*messages, *_limits(spec), *_syntax(program, key)):
                yield Problem("warning", message)

    def _file(
        self, key: str, path: str, account: Account, is_exact: bool
    ) -> Generator[Problem, None, bool]:
        """Yield the problems of an env file or a secret, and return whether it can be read."""
        arguments = key, path, account, is_exact, self._daemon_uid
        real = path.removeprefix("-")
        is_readable, problems = self._preparer.call(key, real, _examine_file, *arguments)
        yield from problems
        return is_readable


def _examine_file(
    key: str, path: str, account: Account, is_exact: bool, daemon_uid: int
) -> tuple[bool, list[Problem]]:
    may_be_missing, path = path.startswith("-"), path.removeprefix("-")
    if inspection.is_missing(path):
        missing = Problem("warning", f"{key} {path} does not exist")
        return may_be_missing, [] if may_be_missing else [missing]
    if not (is_exact or os.access(path, os.R_OK)):
        return False, []
    try:
        if daemon_uid and not inspection.may(account, path, os.R_OK):
            raise ScheddError(f"{key} {path}: Permission denied for {account.name}")
        if key == "secret":
            secret = read_secret(path, account)
            warning = f"secret {path} starts or ends with a blank, which is part of its value"
            return True, [Problem("warning", warning)] if secret != secret.strip() else []
        if key == "systemd_env_file":
            read_systemd_env_file(path, account)
            return True, []
        read_env_file(path, account)
        ambiguities = envfile.ambiguities(path, read_text(key, path, account))
        return True, [Problem("warning", warning) for warning in ambiguities]
    except ScheddError as error:
        return False, [Problem("error", str(error))]


class _Paths:
    """Checks the folder, programs and modules that the job's process must find for itself."""

    def __init__(
        self, preparer: Preparer, spec: Spec, account: Account, is_exact: bool, knows_env: bool
    ) -> None:
        self._preparer, self._spec, self._account = preparer, spec, account
        self._is_exact, self._knows_env = is_exact, knows_env
        self._found: list[str] = []

    def in_sandbox(self, watch: list[str]) -> Iterator[str]:
        """Check that the sandbox can be set up, and shows the watched and the found paths."""
        from schedd.launch import sandbox_trial

        arguments = self._spec["sandbox"], self._spec.get("credentials")
        for path in self._found or ["/"]:
            if text := self._preparer.call("sandbox", "/", sandbox_trial.problem, *arguments, path):
                yield f"sandbox: {text}"
        for pattern in watch:
            trial = sandbox_trial.watch_problem
            if text := self._preparer.call("watch", pattern, trial, *arguments, pattern):
                yield f"sandbox: {text}"

    def problems(self, job: Job, key: str) -> Iterator[str]:
        spec = self._spec
        yield from self._examine("workdir", spec["workdir"], inspection.folder_problem)
        if "argv" in spec:
            yield from self._program(key, spec["argv"])
        elif "entrypoint" in spec:
            yield from self._program("python", [spec["python"]])
            target = Target(job.entrypoint or "", tuple(job.tasks), job.django or "", job=job.name)
            yield from self._python("entrypoint", spec["python"], target)
        else:
            yield from self._program("shell", spec["shell"][:1])
            if os.path.basename(spec["shell"][0]) in _SHELLS and (
                word := first_word(spec["script"])
            ):
                words = _PLAIN_WORDS.match(spec["script"])
                yield from self._program(key, words[1].split() if words else [word], by_shell=True)

    def _examine(
        self, key: str, path: str, problem_of: Callable[[str, Account], str | None]
    ) -> Iterator[str]:
        try:
            problem = self._preparer.call(key, path, problem_of, path, self._account)
        except PermissionError:
            problem = f"{self._account.name} has no permission for {path}" * self._is_exact
        if problem:
            yield f"{key}: {problem}"
        else:
            self._found.append(path)

    def _program(
        self, key: str, words: list[str], by_shell: bool = False, depth: int = 0
    ) -> Iterator[str]:
        name, *arguments = words
        workdir, search_path = self._spec["workdir"], self._spec["env"]["PATH"]
        path: str | None = os.path.join(workdir, name)
        if "/" not in name:
            path = self._preparer.which(key, name, search_path, workdir, self._account)
        if path is None:
            if self._knows_env and self._is_exact:
                yield f"{key}: there is no program {shown(name)} in the job's PATH"
            return
        if problems := list(self._examine(key, path, inspection.program_problem)):
            yield from problems
            return
        interpreters = self._preparer.call(key, path, inspection.interpreters, path, self._account)
        if interpreters is None:
            if not by_shell:  # a shell would run it as a script
                yield f"{key}: {path} does not start with a line such as #!/bin/sh"
        elif any(word.endswith("\r") for word in interpreters):
            yield f"{key}: {path} has Windows line ends: save it with LF"
        elif not interpreters:
            yield from self._interpreted(key, path, arguments)
        elif depth < 4:  # the kernel's own limit
            for word in interpreters:
                problems += self._program(f"{key}: the #! line of {path}", [word], depth=depth + 1)
            yield from problems or self._program(key, [interpreters[-1], path], depth=4)

    def _interpreted(self, key: str, program: str, arguments: list[str]) -> Iterator[str]:
        """Check the script or module that an interpreter is given."""
        name = os.path.basename(program)
        is_python = re.fullmatch(r"python(3[.\d]*)?", name)
        if is_python:
            arguments = list(dropwhile(re.compile("-[uBO]+").fullmatch, arguments))
            if arguments[:1] == ["-m"] and arguments[1:]:
                yield from self._python(key, program, Target(main=arguments[1]))
        if not (is_python or name in _READ_SCRIPTS) or not arguments or arguments[0][:1] in "-+":
            return
        path = os.path.join(self._spec["workdir"], arguments[0])
        if problems := list(self._examine(key, path, inspection.script_problem)):
            # A shell also looks for its script in PATH.
            is_searched = name in _SHELLS and "/" not in arguments[0] and not path.endswith(".sh")
            yield from () if is_searched else problems
        elif is_python:
            yield from self._python(key, program, Target(script=path))
        elif name in _SHELLS and (
            problem := self._preparer.call(key, path, file_problem, program, path, self._account)
        ):
            yield f"{key}: {problem}"

    def _python(self, key: str, python: str, target: Target) -> Iterator[str]:
        from schedd.launch.python_check import examine

        env = self._spec["env"]
        if self._knows_env and self._is_exact and "PYTHONHOME" not in env:
            variables = {
                it: env[it] for it in ("PYTHONPATH", "PYTHONUSERBASE", "HOME") if it in env
            }
            arguments = python, self._spec["workdir"], variables, self._account, target
            problem, files = self._preparer.once(examine, self._preparer, *arguments)
            self._found += files
            if problem:
                yield f"{problem[0] or key}: {problem[1]}"


def _limits(spec: Spec) -> Iterator[str]:
    if "open_files_max" in spec:
        most = int(Path("/proc/sys/fs/nr_open").read_text())
        if spec["open_files_max"] > most:
            yield f"open_files_max: runs will fail, as this host's fs.nr_open is {most}"
    for key in limits_of(spec):
        if CONTROLLERS[key] not in _cgroup_controllers():
            lack = f"this host has no cgroup v2 {CONTROLLERS[key]} controller"
        elif not scope.scope_command("any.scope"):
            lack = "there is no systemd here to give schedd a cgroup"
        else:
            continue
        yield f"{key}: runs will fail, as {lack}"


def _cgroup_controllers() -> list[str]:
    try:
        return Path("/sys/fs/cgroup/cgroup.controllers").read_text().split()
    except OSError:
        return []


def script_problems(job: Job) -> Iterator[str]:
    """The syntax errors that the job's commands would have on any host."""
    for key, script in (("command", job.command), ("only_if", job.only_if)):
        if isinstance(script, str):
            yield from _syntax(cast("Spec", {"script": script, "shell": job.shell}), key)


def _syntax(spec: Spec, key: str) -> Iterator[str]:
    if "script" not in spec:
        return
    shell, *options = spec["shell"]
    if message := option_error(shell, tuple(options)):
        yield f"shell: {shell} refuses its options: {message}"
    if message := syntax_error(shell, spec["script"]):
        yield f"{key}: {shell} cannot read it: {message}"
