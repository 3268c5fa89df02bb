"""Check the JSON case files in a folder: python .ci/check_cases.py FOLDER

A case with "next" gives a schedule's next times after "after" in "timezone". A case without it is
a schedule that must be refused. It has the text as "schedule", or as "on_calendar".
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from schedd.schedule import ScheduleError, parse


def text(case):
    return case["schedule"] if "schedule" in case else f"OnCalendar={case['on_calendar']}"


def fault(case):
    try:
        schedule = parse(text(case), ZoneInfo(case.get("timezone", "UTC")))
    except ScheduleError as error:
        return f"refused: {error}" if "next" in case else None
    if "next" not in case:
        return "accepted"
    instant = datetime.fromisoformat(case["after"]).timestamp()
    for expected in case["next"]:
        instant = schedule.next_after(instant)
        if instant != datetime.fromisoformat(expected).timestamp():
            return f"expected {expected}, got {instant and datetime.fromtimestamp(instant, UTC)}"
    return None


def main(folder):
    paths = Path(folder).rglob("*.json")
    cases = [case for path in paths for case in json.loads(path.read_bytes())]
    faults = [(case, found) for case in cases if (found := fault(case))]
    for case, found in faults:
        print(f"{case.get('id', '')} {text(case)!r}: {found}")
    print(f"{len(cases) - len(faults)} of {len(cases)} schedule cases are right")
    return 1 if faults or not cases else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
