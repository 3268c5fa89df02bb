"""Cases whose schedules count from runs and boots, or keep to a business day."""

from tests.simulation.cases import _Draw
from tests.simulation.model import schedules


def draw_waits(seed, hosts=1):
    return _WaitDraw(seed + 2 * 10**6, hosts).case()


class _WaitDraw(_Draw):
    def schedule(self):
        if self.unit > 1:
            return self.pick("45s after each run", "5m after boot and 45s after each run")
        # Only the first may have several runs at once, which a cluster refuses.
        waits = list(schedules.WAITS)[self.hosts > 1 :]
        return self.pick(*waits, *waits, "every 5s", "every 10s")

    def keys(self):
        keys = super().keys()
        if self.unit == 1 and "spread" not in keys and keys.get("schedule") in schedules.INTERVALS:
            keys["holidays"] = self.pick(*schedules.HOLIDAYS)
        return keys

    def kinds(self, table):
        return [*super().kinds(table), *({"cut_power"} & table.keys())]
