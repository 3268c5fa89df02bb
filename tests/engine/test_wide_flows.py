"""Long chains, and the batches in which a warm worker takes a step's items."""

from collections import Counter

from tests.simulation.world import taking

WARM = {"entrypoint": "tasks:each", "worker": "warm", "for_each": "list"}
