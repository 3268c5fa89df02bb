"""Cases of a job that is mostly run by hand and often fails, so that its runs are retried."""

from tests.simulation.cases import STEPS, _Draw


def draw_retries(seed, hosts=1):
    return _RetryDraw(seed + 5 * 10**6, hosts).case()


class _RetryDraw(_Draw):
    def __init__(self, seed, hosts):
        super().__init__(seed, hosts)
        self.jobs, self.failure_rate = self.jobs[:1], self.pick(0.6, 0.8)

    def share(self, key):
        return 0.2 if key in ("schedule", "retries") else super().share(key)

    def table(self):
        return super().table() | {"retry_failure": (4, lambda draw: (draw.pick(0, 1, 2),))}

    def kinds(self, table):
        return ["trigger", "retry", "retry_failure", *self.random.sample(list(STEPS), 2)]
