from tests.benchmarks.report import Limit, Ratio, Table, medians
from tests.benchmarks.supplies import Missing


def test_the_best_peer_depends_on_the_direction():
    peers = {"slow": 4, "quick": 2, "unsafe": 100}
    assert Ratio(0.5).judge(1.5, peers) == (0.75, False)
    assert Ratio(0.5, "slow").judge(1.5, peers) == (0.375, True)
    assert Ratio(2, at_least=True, shown_only=("unsafe",)).judge(8, peers) == (2, True)
    assert Ratio(0.5, "absent").judge(1, peers) == (None, None)


def test_one_round_with_drops_is_not_hidden():
    rounds = [{"ms": 1, "dropped": 0}, {"ms": 9, "dropped": 3}, {"ms": 2, "dropped": 0}]
    assert medians(rounds) == {"ms": 2, "dropped": 3}


def test_a_missing_or_failing_peer_costs_only_its_column():
    def missing():
        raise Missing("sudo apt install it")

    table = Table("Title", "Note.", {"ms": [Ratio(0.5), Limit(1)]})
    table.fill("schedd", lambda: {"ms": 2})
    table.fill("missing", missing)
    assert not table.has_failed
    table.fill("broken", lambda: 1 / 0)
    table.fill("peer", lambda: {"ms": 5})
    assert table.has_failed
    assert "| ms | 2 |  |  | 5 | 0.4 | ≤ 0.5 × best peer; ≤ 1 | yes; **no** |" in str(table)
    assert "`sudo apt install it`" in str(table)
    assert "broken failed: division by zero" in str(table)
