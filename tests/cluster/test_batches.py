"""A message about many runs does what one message for each would, even if a name occurs twice."""

import json
from itertools import product

import pytest

from schedd.cluster import link, messages
from schedd.cluster.messages import Acquire, Finish, Put, QueueEntry, Result


class Script:
    """One host of a cluster of its own, which calls the script directly."""

    def __init__(self, client, name):
        self.client, self.prefix, self.answered = client, f"{name}:", 0
        self._script = client.register_script(link._SCRIPT)

    def ask(self, *asked):
        about = {"name": "a", "lease": 60, "key_lifetime": 60}
        question = {"about": about, "answered": self.answered, "former_peers": [], "former_ids": []}
        question |= {"events": "", "mail": "0-0"}
        self.answered += 1
        arguments = [self.prefix, "a", json.dumps(question), messages.as_text(list(asked))]
        return json.loads(self._script(args=arguments)[1])

    def take(self, count):
        return [run[0] for run in self.ask(Acquire("j", [], [], count))[0].get("runs", [])]

    def names(self, key):
        return sorted(self.client.hkeys(self.prefix + key))

    def news(self):
        entries = self.client.xrange(self.prefix + "events")
        return sum(str(fields).count("heard") for _, fields in entries)


def put(*names, how="new", rules=""):
    body = json.dumps([0, None, None, 0, 0, 0, *(["", rules] if rules else []), 1.0])
    return Put("j", [QueueEntry(name, 0, 0, body, how) for name in names], 60)


@pytest.mark.parametrize("rules", ["", "#,0,ab,5"])
def test_results_count_the_same_together_as_apart(server, rules):
    for case in product(["a/1", "a/3"], *[["queued", "cancelled", ""]] * 2):
        name, *hows = case
        results = [Result(name, how, '"heard"', "", True) for how in hows]
        results.insert(1, Result("a/2", "queued", '"heard"', "", True))
        outcomes = []
        for parts in ([results], [[result] for result in results]):
            script = Script(server.client, f"{case}{len(parts)}")
            script.ask(put("a/1", "a/2", "a/3", rules=rules))
            assert script.take(2) == ["a/1", "a/2"]
            refused = [it for part in parts for it in script.ask(Finish("j", part))[0]]
            outcomes.append(
                (refused, script.news(), script.names("runs:j"), script.names("held:a"))
            )
        assert outcomes[0] == outcomes[1], case
        assert outcomes[0][1] > 0


def test_a_run_that_is_put_twice_is_queued_once(server):
    script, names = Script(server.client, "c"), [f"a/{number}" for number in range(2500)]
    script.ask(put(*names, *names))
    assert script.take(2) == names[:2]
    script.ask(put(*names[:2] * 2, how="back"))
    assert script.take(5000) == names
    script.ask(Finish("j", [Result(name, "queued", "", "", False) for name in names]))
    assert script.names("runs:j") == script.names("held:a") == []
