"""This host's standing in the cluster: whether it may start shared runs, and for how long."""

from schedd.cluster.link import Answer, Link, uptime
from schedd.engine import room
from schedd.engine.actions import Order, Start
from schedd.engine.state import Engine, Fleet
from schedd.text import duration

MOST_SKEW = 5.0
_SHARE_USED = 0.95  # the two machines' clocks need not go at quite the same rate
_LOST = "stopped: this host could not renew its lease in Redis"


class Lease:
    def __init__(self, seconds: float, engine: Engine, fleet: Fleet, link: Link) -> None:
        self._seconds, self._engine, self._fleet, self._link = seconds, engine, fleet, link
        self.heartbeat = min(1.0, seconds / 8)
        self.is_granted = False
        self._renewed = uptime()
        self._passed_on = 0.0  # the renewal that the runners know of

    def renew(self, answer: Answer) -> None:
        """It counts from the question: the answer may have lain unread while we were frozen."""
        self._renewed, self.is_granted = answer.asked, True
        least, most = answer.skew
        self._fleet.skew = min(max(self._fleet.skew, least), most)

    def fault(self) -> str | None:
        if error := self._link.error:
            return error
        if uptime() - self._renewed > self._seconds / 2:
            return "Redis is out of reach: it does not answer"
        if abs(skew := self._fleet.skew) > MOST_SKEW:
            side = "ahead of" if skew > 0 else "behind"
            return f"this host's clock is {duration(round(abs(skew)))} {side} Redis's: set it right"
        return None

    def tie_runs(self) -> None:
        """The runner ends each shared run before the lease does, also if this daemon is gone."""
        engine = self._engine
        if self.is_granted and self._renewed > self._passed_on + self.heartbeat / 2:
            self._passed_on = self._renewed
            places = list(room.holders(engine, room.HOST))
        else:
            starts = (it.runs[0].id for it in engine.actions if isinstance(it, Start))
            places = [engine.places[run] for run in starts if run in engine.places]
        by_runner: dict[str, list[int]] = {}
        for place in filter(engine.is_leased, places):
            for run in place.runs.values():
                by_runner.setdefault(run.runner or "", []).append(run.id)
        end = self._renewed + self._seconds * _SHARE_USED
        for runner, runs in by_runner.items():
            engine.actions.append(Order(runner, "deadline", [runs, end, _LOST]))
