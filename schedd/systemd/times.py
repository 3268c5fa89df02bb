"""When a timer elapses, as the keys of a job."""

from math import inf
from typing import Any

from schedd.errors import ScheddError
from schedd.systemd import syntax
from schedd.systemd.units import Unit

TRIGGERS = r"On(Calendar|(Active|Boot|Startup|UnitActive|UnitInactive)Sec)"
_CATCH_UP_WITHIN = "3650d"  # systemd has no limit
# They hold for any job, or only say how the timer itself is started at boot and stopped.
_NEED_NO_KEY = (
    "Documentation|AccuracySec|RemainAfterElapse|DefaultDependencies|Also|Alias|DefaultInstance"
)
_OF_EVERY_BOOT = {
    *("timers.target", "multi-user.target", "default.target", "basic.target", "sysinit.target"),
    *("network.target", "network-online.target", "nss-lookup.target", "nss-user-lookup.target"),
    *("local-fs.target", "remote-fs.target", "time-set.target", "time-sync.target"),
    *("shutdown.target", "initrd-switch-root.target"),
}


def keys(timer: Unit, notes: list[str]) -> dict[str, Any]:
    """Return the keys for the timer's times, and add to `notes` what will differ."""
    calendar, schedule, boots = [], [], []
    for setting in timer.take(TRIGGERS):
        if setting.key == "OnCalendar":
            calendar.append(timer.read(setting, timer.expand))
        elif (span := timer.read(setting, lambda it: syntax.seconds(timer.expand(it)))) == inf:
            continue
        elif setting.key == "OnUnitInactiveSec":
            schedule.append(f"{syntax.duration(span)} after each run")
        elif setting.key == "OnUnitActiveSec":
            schedule.append(f"every {syntax.duration(span)}")
            notes.append(f'OnUnitActiveSec= is now "{schedule[-1]}", which follows the clock')
        else:
            boots.append(span)
            if setting.key == "OnActiveSec":
                notes.append("OnActiveSec= now counts from the boot")
    if boots:
        schedule.append(f"{syntax.duration(min(boots))} after boot")
    if len(set(boots)) > 1:
        notes.append(f'of the times that count from the boot, only "{schedule[-1]}" is kept')
    if not (calendar or schedule):
        raise ScheddError("it has no OnCalendar= or other time in its [Timer] section")
    delay = timer.last("RandomizedDelaySec", syntax.seconds)
    if timer.is_on("FixedRandomDelay") and delay:
        notes.append("FixedRandomDelay= is not carried over: each slot has a delay of its own")
    is_persistent = timer.is_on("Persistent") and calendar
    return {
        "on_calendar": one_or_all(calendar),
        "schedule": one_or_all(schedule),
        "jitter": syntax.duration(delay) if delay else None,
        # A time that is counted from a run or from the boot is never missed, only late.
        "catch_up": "latest" if is_persistent or schedule else "none",
        "catch_up_within": _CATCH_UP_WITHIN if is_persistent else None,
        "overlap": "wait",
        "run_on": "all",
    }


def not_carried(timer: Unit) -> list[str]:
    """Return the timer's other settings. None of them protects anything."""
    timer.take(_NEED_NO_KEY)
    others = dependencies(timer, "After|Before|Conflicts|Wants|Requires|WantedBy|RequiredBy|PartOf")
    return others + timer.left()


def dependencies(unit: Unit, keys: str, besides: str = "") -> list[str]:
    """Return its dependencies on other units, apart from those of schedd's own service."""
    found = []
    for key in keys.split("|"):
        names = [it for it in unit.words(key, can_reset=False) if it not in _OF_EVERY_BOOT]
        if names := [name for name in names if name != besides]:
            found.append(f"{key}={' '.join(dict.fromkeys(names))}")
    return found


def one_or_all(values: list[str]) -> str | list[str] | None:
    return values[0] if len(values) == 1 else values or None
