"""Cases of a cluster whose jobs are simple, so that they have work in hand when trouble comes."""

from tests.simulation.cases import CLUSTER_STEPS, DRAWN_KEYS, STEPS, _Draw

_USUAL_KEYS = {"schedule": 0.85, "retries": 0.15, "depends_on": 0.3, "run_on": 0.05}
_OF_ONE_HOST = ("stop", "kill", "crash", "cut_power", "freeze", "enqueue", "trigger", "retry")


def draw_outages(seed, hosts=2):
    return _OutageDraw(seed + 4 * 10**6, hosts).case()


class _OutageDraw(_Draw):
    share_repeated = 0.4

    def __init__(self, seed, hosts):
        super().__init__(seed, hosts)
        self.jobs, self.favourites = self.jobs[:2], self.favourites[: self.pick(0, 0, 1)]

    def schedule(self):
        return self.pick("every 5s", "every 10s", "every 20s", "every 47s", "every 47s")

    def share(self, key):
        is_rare = DRAWN_KEYS[key][0] <= 0.15 and key not in self.favourites
        return _USUAL_KEYS.get(key, super().share(key) / (1 + 3 * is_rare))

    def behaviour(self):
        seconds, *rest = super().behaviour()
        return self.pick(seconds, seconds, 0.4, 23.3), *rest

    def settings(self):
        return super().settings() | {"max_running": 8}

    def table(self):
        return {step: STEPS[step] for step in _OF_ONE_HOST} | CLUSTER_STEPS | OUTAGE_STEPS

    def kinds(self, table):
        return self.random.sample(list(table), self.pick(3, 4, 6, 12))

    def case(self):
        case = super().case()
        limit = [(0, "limit_redis", 8)] * self.pick(0, 1)
        return case._replace(steps=[*limit, *case.steps])

    def aftermath(self, host):
        """A host often stays away for a while, and the next step often meets a run."""
        if self.random.random() < 0.7:
            yield 0, *self.pick(*[("await_run",)] * 2, *[("pass_time", self.time(2.2, 11.7))] * 3)
        if self.random.random() < 0.3:
            yield self.random.randrange(self.hosts), "start"
        if self.random.random() < 0.3:
            yield self.pick((host, "reconnect"), (0, "recover", 17), (0, "make_room"))

    def entry(self):
        fields = {"delay": self.time(2, 15), "priority": self.pick(5, "high"), "key": "x"}
        return self.job, {name: it for name, it in fields.items() if self.random.random() < 0.25}


OUTAGE_STEPS = {
    "retry_failure": (6, lambda draw: (draw.pick(0, 0, 0, 1),)),
    "add_to_inbox": (5, _OutageDraw.entry),
    "enqueue_bulk": (2, lambda draw: (draw.job, draw.pick(3, 7))),
    "fill_redis": (2, lambda draw: ()),
    "return_large_results": (2, lambda draw: ()),
}
