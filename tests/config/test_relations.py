import random

from schedd.config.job import Job
from schedd.config.relations import relation_problems


def chained(parents):
    return {name: Job(name, "", {"depends_on": each}) for name, each in parents.items()}


def test_an_unknown_parent():
    problems = relation_problems(chained({"extract": [], "load": ["extrakt"]}))
    assert problems == {
        "load": 'depends_on = "extrakt": there is no such job. Did you mean "extract"?'
    }


def test_exactly_the_jobs_on_a_cycle_are_blamed():
    chance = random.Random(1)
    for _ in range(1000):
        names = list("abcdefgh")
        parents = {name: chance.sample(names, chance.choice([0, 1, 1, 2])) for name in names}
        reach = {name: set(parents[name]) for name in names}
        for _ in names:
            reach = {name: reach[name].union(*(parents[p] for p in reach[name])) for name in names}
        assert set(relation_problems(chained(parents))) == {n for n in names if n in reach[n]}


def test_a_very_long_chain():
    parents = {str(n): [str(n + 1)] for n in range(100_000)}
    assert relation_problems(chained(parents | {"100000": []})) == {}
    problems = relation_problems(chained(parents | {"100000": ["0"]}))
    assert len(problems) == 100_001
    assert len(problems["0"]) < 200


def test_the_minority_of_a_pool_is_blamed():
    texts = {"a": "every 30s", "b": "every 10s", "c": "*/10 * * * * *"}
    jobs = {
        name: Job(name, "", {"schedule": [text], "spread": "p"}) for name, text in texts.items()
    }
    jobs["outside"] = Job("outside", "", {"schedule": ["would raise if it were parsed"]})
    problems = relation_problems(jobs)
    assert list(problems) == ["a"]
    assert "the pool runs every 10s, and this job every 30s" in problems["a"]
