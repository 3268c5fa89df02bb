"""Moving a recording in time, so that it is an hour old whatever the clock says."""

import re
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta

_AGE = 3600
_SPAN = 86400  # times further than this from the recording, such as a far due date, stay
_SECONDS = re.compile(r"(?<![\w.])\d{10}(?=\b|\d{3}-\d)")  # also in the id of a stream's entry
_ISO = re.compile(r"\d{4}-\d\d-\d\d(.)\d\d:\d\d:\d\d\+00:00")


class Redating:
    def __init__(self, recording):
        database = min(recording.rglob("schedd.db"))
        with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as file:
            [(self._recorded,)] = file.execute("SELECT max(until) FROM uptimes")
        self._shift = int(time.time() - _AGE - self._recorded)

    def home(self, home):
        for path in home.path.rglob("*"):
            if path.suffix in (".toml", ".journal", ".trace"):
                path.write_text(self.value(path.read_text("utf-8")), "utf-8")
        with closing(sqlite3.connect(home.instance.database)) as database, database:
            database.create_function("redated", 1, self.value)
            for table, column in database.execute(
                "SELECT it.name, part.name FROM sqlite_master AS it, pragma_table_info(it.name)"
                " AS part WHERE it.type = 'table'"
            ).fetchall():
                new = f'redated("{column}")'
                database.execute(f'UPDATE {table} SET "{column}" = {new} WHERE "{column}" != {new}')

    def value(self, value):
        if isinstance(value, str):
            text = _SECONDS.sub(lambda found: str(self.value(int(found[0]))), value)
            return _ISO.sub(self._iso, text)
        is_near = isinstance(value, int | float) and abs(value - self._recorded) < _SPAN
        return value + self._shift if is_near else value

    def _iso(self, found):
        at = datetime.fromisoformat(found[0])
        return (at + timedelta(seconds=self.value(at.timestamp()) - at.timestamp())).isoformat(
            found[1]
        )
