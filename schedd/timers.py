"""At most one wake-up time a job, earliest first."""

import heapq
import math
from collections import Counter


class Timers:
    """A heap of names by time, whose times can be changed. It also sums weights by the second."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # may hold times that were since changed
        self._by_second: Counter[int] = Counter()
        self._weights: dict[str, int] = {}  # those other than 1

    def set(self, name: str, at: float, weight: int = 1) -> None:
        if self._times.get(name) == at:
            return
        self.clear(name)
        self._times[name] = at
        self._by_second[int(at)] += weight
        if weight != 1:
            self._weights[name] = weight
        heapq.heappush(self._heap, (at, name))
        if len(self._heap) > 2 * len(self._times) + 64:
            self._heap = sorted((time, job) for job, time in self._times.items())

    def bring_forward(self, name: str, at: float) -> None:
        if at < self._times.get(name, math.inf):
            self.set(name, at)

    def clear(self, name: str) -> None:
        if (at := self._times.pop(name, None)) is not None:
            second = int(at)
            self._by_second[second] -= self._weights.pop(name, 1)
            if not self._by_second[second]:
                del self._by_second[second]

    def first(self) -> float:
        heap = self._heap
        while heap and self._times.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def weight_at(self, at: float) -> int:
        """The total weight of the names that are due within the same second."""
        return self._by_second[int(at)]

    def pop(self, until: float, limit: int) -> list[str]:
        """Remove and return up to `limit` names that are due by `until`."""
        names: list[str] = []
        if not self._heap or self._heap[0][0] > until:
            return names
        while len(names) < limit and self.first() <= until:
            names.append(heapq.heappop(self._heap)[1])
            self.clear(names[-1])
        return names
