"""How long `schedd plan` takes to look a month ahead."""

import json
import random

from schedd.instance import at_home
from tests.benchmarks.arena import Arena, timed
from tests.benchmarks.instance import Schedd
from tests.benchmarks.report import Limit, Table
from tests.forecast.history import write_history

SECONDS, RUNS = "seconds", "runs"
# For each kind of instance, the keys that its job of some number has besides a schedule.
KINDS = {
    "no job shares anything": lambda _: {},
    "a fifth share 20 locks": lambda n: {} if n % 5 else {"lock": f"lock{n // 10 % 20}"},
    "a tenth follow another": lambda n: {} if n % 10 < 9 else {"depends_on": f"job{n - 1}"},
    "one is due every second": lambda n: {} if n else {"schedule": "every 1s", "overlap": "wait"},
    "a fifth have jitter": lambda n: {} if n % 5 else {"jitter": "10m"},
}


def _month(count, more_keys):
    draw = random.Random(1)
    with Arena() as arena:
        schedd = Schedd(arena)
        for number in range(count):
            keys = more_keys(number)
            schedule = f"{draw.randrange(60)} {draw.randrange(24) if number % 2 else '*'} * * *"
            timing = {} if "depends_on" in keys else {"schedule": schedule}
            schedd.write_job(f"job{number}", command="true", **timing | keys)
        durations = {f"job{n}": draw.lognormvariate(3, 2) if n else 2.3 for n in range(count)}
        write_history(at_home(schedd.home), durations)
        schedd.start()
        answers = []
        seconds = timed(lambda: answers.append(schedd.run("plan", "--for", "30d", "--json")))
        report = json.loads(answers[0])
        assert not any("too many" in text for text in report["assumptions"])
        return {SECONDS: seconds, RUNS: report["runs"]}


def month(plan):
    count = plan.size(1000)
    table = Table(
        f"A plan of 30 days for {count:,} jobs",
        "Half are hourly and half daily, at random times. Each has a duration of its own, from "
        "under a second to hours. The time is that of the whole command, with the daemon running.",
        {SECONDS: [Limit(10)]},
    )
    for kind, more_keys in KINDS.items():
        table.fill(kind, _month, count, more_keys)
    yield table
