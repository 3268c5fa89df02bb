"""The job for a timer: it runs the service's commands, or else it starts the service."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from schedd.config.job_file import build_job
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings
from schedd.errors import ScheddError
from schedd.launch.accounts import Account, look_up
from schedd.systemd import commands, conditions, process, protection, syntax, times
from schedd.systemd.host import Systemd
from schedd.systemd.syntax import Unmatched
from schedd.systemd.units import Unit

T = TypeVar("T")

# They only describe the unit, count what it uses, or say who else may start it.
_WITHOUT_EFFECT = (
    r"Description|Documentation|DefaultDependencies|\w+Accounting|CollectMode"
    "|WantedBy|RequiredBy|Also|Alias|DefaultInstance"
)
_OF_THE_JOURNAL = "SyslogIdentifier|SyslogFacility|SyslogLevel|SyslogLevelPrefix|LogLevelMax"
_TO_THE_JOURNAL = ("journal", "syslog", "journal+console", "syslog+console")
_TIME_TO_STOP = 30  # for the job that starts a service, beyond what the service itself may take


class Translation(NamedTuple):
    table: dict[str, Any]  # a key whose value is None is left out
    notes: list[str]  # what differs from before
    unmatched: list[str]  # if there are any, the job starts the service


def translate(timer: Unit, service: Unit, systemd: Systemd, settings: Settings) -> Translation:
    """Return the job for a timer. Raises ScheddError if no job can replace it."""
    notes = [f"systemd ignores {where}" for where in (*timer.ignored, *service.ignored)]
    table: dict[str, Any] = {"description": _description(service) or _description(timer)}
    table |= times.keys(timer, notes)
    guards = conditions.of(timer, "Condition"), conditions.of(timer, "Assert")
    for guard in (*guards[0], *guards[1]):
        if not guard.has_same_result(as_root=True, in_sandbox=False):
            raise ScheddError(f"only systemd can tell whether {guard.key}= of the timer holds")
    timer.take("Unit|Description")
    if others := times.not_carried(timer):
        notes.append(f"not carried over from the timer: {', '.join(others)}")

    own = _Service(timer.name, service, systemd)
    keys = own.keys(*guards) if service.kind == "service" else {}
    unmatched = own.unmatched if keys else [f"Unit={service.name}"]
    if not unmatched:
        try:
            build_job("job", "", {k: v for k, v in keys.items() if v is not None}, settings)
        except ConfigError as error:
            unmatched = list(error.problems)
    if unmatched:
        keys = _starter(service, systemd, *guards)
    else:
        notes += own.notes
    # A key in [defaults] must not change who runs the job, or what reads its script.
    for key, usual in (("user", "root"), ("shell", "/bin/sh")):
        if key in settings.defaults and not keys.get(key):
            keys[key] = usual
    return Translation(table | keys, list(dict.fromkeys(notes)), unmatched)


class _Service:
    """The keys that run a service's commands, and the settings for which there are none."""

    def __init__(self, timer: str, unit: Unit, systemd: Systemd) -> None:
        self._timer, self._unit, self._systemd = timer, unit, systemd
        self.notes: list[str] = []
        self.unmatched: list[str] = []

    def keys(
        self, guards: list[conditions.Condition], asserts: list[conditions.Condition]
    ) -> dict[str, Any]:
        unit, notes = self._unit, self.notes
        user, group = self._try(unit.text, "User"), self._try(unit.text, "Group")
        account = _account(user, group)
        keys: dict[str, Any] = {"command": None, "only_if": None, "user": user, "group": group}
        keys["workdir"] = self._try(process.workdir, unit, notes) or "/"
        keys |= self._try(process.limits, unit) or {}
        keys |= self._try(protection.keys, unit, account, keys["workdir"], notes) or {}
        keys |= self._try(process.retries, unit, notes) or {}
        keys["kill_after"] = syntax.duration(process.stop_timeout(unit, self._systemd))
        keys["systemd_env_file"] = self._try(process.env_files, unit, account) or None
        keys["env"] = self._try(process.variables, unit, self._systemd, notes) or None
        keys |= self._try(self._commands, keys, guards, asserts) or {}
        self._try(self._other_settings)
        if keys["command"] is None:
            unit.take(r"Exec\w+|Type|(Condition|Assert)\w+|Timeout\w*Sec")  # one reason will do
        self.unmatched += unit.left()
        return keys

    def _try(self, read: Callable[..., T], *arguments: Any) -> T | None:
        """Call `read`. If it meets a setting that a job cannot have, note it and return None."""
        try:
            return read(*arguments)
        except Unmatched as reason:
            self.unmatched.append(str(reason))
            return None

    def _commands(
        self,
        keys: dict[str, Any],
        guards: list[conditions.Condition],
        asserts: list[conditions.Condition],
    ) -> dict[str, Any]:
        unit = self._unit
        checks, before, main, after = (
            commands.lines(unit, f"Exec{key}")
            for key in ("Condition", "StartPre", "Start", "StartPost")
        )
        kind, good = unit.text("Type") or "simple", commands.statuses(unit, "SuccessExitStatus")
        own_guards, own_asserts = conditions.of(unit, "Condition"), conditions.of(unit, "Assert")
        work = [*before, *main, *after]
        timeout = process.timeout(
            unit, is_oneshot=kind == "oneshot", count=len(work), notes=self.notes
        )
        if not main and not unit.take("ExecStop|SuccessAction"):
            raise ScheddError(f"{unit.name} has no ExecStart= in its [Service] section")
        if len(main) > 1 and kind != "oneshot":
            raise ScheddError(f"{unit.name} has several ExecStart=, which needs Type=oneshot")
        if not main or kind not in ("oneshot", "simple", "exec", "idle"):
            raise Unmatched(f"Type={kind}" if main else "a service with no ExecStart=")
        if after and kind != "oneshot":
            raise Unmatched("ExecStartPost= beside a running ExecStart=")

        as_root = keys["user"] in (None, "root", "0") and keys["group"] in (None, "root", "0")
        for line in (*checks, *work):
            if refused := set(line.prefixes) - set("-:+!" if as_root else "-:"):
                self.unmatched.append(f"the prefix {min(refused)} in {line.key}=")
        all_conditions = [*guards, *asserts, *own_guards, *own_asserts]
        for each in all_conditions:
            if not each.has_same_result(as_root=as_root, in_sandbox="sandbox" in keys):
                self.unmatched.append(f"{each.key}=")
        # systemd reads them anew for each command, and a job does so once, before all else.
        mentioned = [word for line in (*checks, *work[:-1]) for word in line.argv]
        mentioned += [each.subject for each in all_conditions]
        for typed in keys["systemd_env_file"] or ():
            path = typed.removeprefix("-")
            if any(path in it for it in mentioned) or (work[1:] and path.startswith("/run/")):
                self.unmatched.append(f"EnvironmentFile={typed}, which a command may make")

        fixed = None if keys["systemd_env_file"] else keys["env"] or {}
        tests = conditions.lines(guards, own_guards)
        work = [*conditions.lines(asserts, own_asserts), *work]
        is_single, tests = len(work) == 1, tests + checks
        return {
            "command": commands.command(work, fixed, [] if is_single else good),
            "only_if": commands.command(tests, fixed, good if checks else []) if tests else None,
            "success_codes": sorted({0, *good}) if good and is_single else None,
            "timeout": timeout,
        }

    def _other_settings(self) -> None:
        unit = self._unit
        unit.take(_WITHOUT_EFFECT)
        self.unmatched += times.dependencies(unit, "Wants|Requires|Conflicts", besides=self._timer)
        if order := times.dependencies(unit, "After|Before", besides=self._timer):
            self.notes.append(f"the job does not keep to {', '.join(order)}")
        if journal := dict.fromkeys(f"{it.key}=" for it in unit.take(_OF_THE_JOURNAL)):
            self.notes.append(f"output now goes to the job's log, without {', '.join(journal)}")
        for key, alike in (
            ("StandardInput", ("null",)),
            ("StandardOutput", _TO_THE_JOURNAL),
            ("StandardError", (*_TO_THE_JOURNAL, "inherit")),
            ("KillMode", ("control-group",)),
            ("KillSignal", ("SIGTERM", "TERM", "15")),
        ):
            if (value := unit.text(key)) not in (None, *alike):
                self.unmatched.append(f"{key}={value}")


def _starter(
    service: Unit,
    systemd: Systemd,
    guards: list[conditions.Condition],
    asserts: list[conditions.Condition],
) -> dict[str, Any]:
    """The keys of a job that starts the service, for one with settings that no job can have."""
    if service.is_on("RefuseManualStart"):
        raise ScheddError(f"{service.name} has RefuseManualStart=yes, so no job can start it")
    groups = [guards, asserts]
    # systemctl would report a service that its conditions held back as a success.
    with suppress(Unmatched):
        own = conditions.of(service, "Condition")
        if all(each.has_same_result(as_root=True, in_sandbox=False) for each in own):
            groups.append(own)
    tests = conditions.lines(*groups)
    has_ended_when_started = service.text("Type") == "oneshot" or service.kind != "service"
    must_wait = not (has_ended_when_started or service.is_on("RemainAfterExit"))
    return {
        "command": commands.starting(service.name, must_wait=must_wait),
        "only_if": commands.command(tests, {}, []) if tests else None,
        "user": "root",
        "kill_after": syntax.duration(process.stop_timeout(service, systemd) + _TIME_TO_STOP),
    }


def _description(unit: Unit) -> str | None:
    with suppress(Unmatched):
        return unit.text("Description")
    return None


def _account(user: str | None, group: str | None) -> Account | None:
    with suppress(ScheddError):
        return look_up(user or "root", group)
    return None
