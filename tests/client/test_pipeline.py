"""docs/howto/pipeline.md on a real PostgreSQL, with the files and commands that the page shows."""

import os
import re
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.postgres import new_postgres

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PAGE = Path(__file__).parents[2] / "docs/howto/pipeline.md"
STEPS = ("dump", "shops", "products", "categories", "load", "report")


def zone_far_from_midnight():
    """No live slot may fall in the test. Lisbon changes its clocks on the same days as Berlin."""
    now = datetime.now(ZoneInfo("Europe/Berlin"))
    return "Europe/Lisbon" if (now.hour, now.minute) >= (23, 30) else "Europe/Berlin"


class Reader:
    """Someone who follows the page, one block of commands after another."""

    def __init__(self, home, server):
        self.home, self.server, self.zone = home, server, zone_far_from_midnight()
        self.page = PAGE.read_text().replace("Europe/Berlin", self.zone)
        files = r"\]\(\.\./examples/pipeline/(\S+)\):\n\n```\w+\n(.*?)```"
        for name, text in re.findall(files, self.page, re.DOTALL):
            (home.path / name).write_text(text)
        with (home.path / "database.env").open("a") as file:
            file.writelines(f"{name}={server.env[name]}\n" for name in ("PGHOST", "PGUSER"))
        subprocess.run(["chmod", "-R", "go-w", home.path], check=True)
        start, *self.blocks = re.findall(r"```sh\n(.*?)```", self.page, re.DOTALL)
        assert start.endswith("schedd daemon &\n")
        home.start()

    def type_next_block(self):
        """Returns the output of each command."""
        return [self.type(line) for line in self.blocks.pop(0).splitlines()]

    def type(self, line):
        path = f"{Path(sys.executable).parent}:{self.server.programs}:{os.environ['PATH']}"
        env = {**self.home.env, **self.server.env, "PATH": path}
        options = {"cwd": self.home.path, "env": env, "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-c", line], **options)
        assert bool(done.returncode) == line.endswith("# fails"), (line, done.stdout, done.stderr)
        return done.stdout

    def rows(self, sql):
        return self.server.rows(f"\\connect shop\nSET timezone = '{self.zone}'; {sql}")

    def counted(self):
        """Day -> its orders, once every kind of total is seen to agree with the orders' table."""
        loaded = self.rows(
            "SELECT day, kind, sum(orders), sum(cents) FROM totals GROUP BY 1, 2 ORDER BY 1, 2"
        )
        assert loaded == self.rows(
            "SELECT placed::date, kind, count(*), sum(cents)"
            " FROM orders, unnest(ARRAY['category', 'product', 'shop']) AS kind"
            " WHERE placed::date IN (SELECT day FROM totals) GROUP BY 1, 2 ORDER BY 1, 2"
        )
        days = {day: int(orders) for day, _, orders, _ in loaded}
        assert {path.stem for path in self.home.path.glob("reports/*")} == set(days)
        return days

    def successes(self):
        return [len(self.home.runs(f"sales:{step}", "succeeded")) for step in STEPS]


def test_the_page(home):
    with new_postgres() as server:
        reader = Reader(home, server)
        today = datetime.now(ZoneInfo(reader.zone)).date()
        yesterday = str(today - timedelta(1))

        *_, report = reader.type_next_block()
        assert re.search(r"category \| drinks", report)
        [(day, orders)] = reader.counted().items()
        assert day == yesterday
        totals = reader.rows("SELECT * FROM totals ORDER BY kind, name")

        _, _, why, log = reader.type_next_block()
        assert "categories" in why
        assert "cocoa is not in categories.csv" in log
        assert reader.successes() == [2, 2, 2, 1, 1, 1]
        assert reader.rows("SELECT * FROM totals ORDER BY kind, name") == totals

        reader.type_next_block()
        flow = home.wait_for("sales", "succeeded", count=2)[-1]
        assert reader.successes() == [2] * 6
        assert reader.counted() == {yesterday: orders + 1}
        assert "cocoa" in (home.path / f"reports/{yesterday}.txt").read_text()

        tree = reader.type(f"schedd history --flow {flow.id}")
        assert all(step in tree for step in STEPS)
        reader.type("schedd run-once sales --slot today")
        reader.type("schedd retry sales --from dump")
        home.wait_for("sales:report", "succeeded", count=3)
        assert reader.counted() == {yesterday: orders + 1}

        monday = str(today - timedelta((today.weekday() - 2) % 7 + 2))
        reader.type("schedd trigger sales --slot 'last tuesday' --wait")
        before = reader.counted()[monday]
        reader.rows(f"INSERT INTO orders VALUES ('{monday} 23:59:59', 'south', 'tea', 250)")
        reader.type_next_block()
        recent = reader.counted()
        assert recent == {yesterday: orders + 1, monday: before + 1}

        successes = reader.successes()
        backfill = reader.blocks[0].splitlines()[0]
        _, shown = reader.type_next_block()
        assert shown.split() == re.search(r"```text\n(.*?)```", reader.page, re.DOTALL)[1].split()
        month = {str(datetime(2025, 10, 11).date() + timedelta(n)): 144 for n in range(30)}
        month["2025-10-26"] = 150
        assert reader.counted() == recent | month
        reader.type(backfill)
        assert reader.successes() == [count + 30 for count in successes]
        assert not reader.blocks

        reader.rows(
            "INSERT INTO orders SELECT generate_series(timestamptz '2025-03-28 00:00Z',"
            " '2025-04-02 00:00Z', '10 min'), 'north', 'tea', 200"
        )
        reader.type("schedd backfill sales --from 2025-03-30 --to 2025-04-01 --wait")
        spring = {"2025-03-29": 144, "2025-03-30": 138, "2025-03-31": 144}
        assert reader.counted() == recent | month | spring
