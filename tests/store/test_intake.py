from schedd.model import Run
from schedd.store import intake
from schedd.store.ledger import Ledger


def restart(ledger):
    ledger.commit()
    intake.abandon(ledger.database, None)
    return Ledger(ledger.database)


def test_an_accepted_batch_arrives_whole_across_restarts_and_no_other_does(ledger):
    parts = [["1", None], ['"ü \\"x\\""', '{"a": [1]}'], ["null"]]
    for part in parts:
        intake.put_aside(ledger.database, "/mine", part)
        intake.put_aside(ledger.database, "/cut off", ["0"])
    first = Run(ledger.reserve(5), "a", "enqueue", priority=3, due=9.0, owner=1000)
    intake.accept(ledger, "/mine", first)
    ledger = restart(ledger)
    assert ledger.reserve(1) == first.id + 5
    for _ in parts:
        assert intake.holds_from(ledger.database, "a", first.id)
        assert intake.unpack_one(ledger)
        ledger = restart(ledger)
    assert not intake.holds_from(ledger.database, "a", first.id)
    assert not intake.unpack_one(ledger)
    runs = ledger.select("true ORDER BY id")
    items = [item for part in parts for item in part]
    assert [(run.id, run.data) for run in runs] == list(enumerate(items, first.id))
    assert {(run.priority, run.due, run.owner) for run in runs} == {(3, 9.0, 1000)}
    assert ledger.total("a", "open") == 5
    assert ledger.database.rows("SELECT * FROM intake_data") == []


def test_abandoning_one_batch_spares_another(ledger):
    for batch in ("/1", "/2"):
        intake.put_aside(ledger.database, batch, [None])
    intake.abandon(ledger.database, "/1")
    assert [intake.size_of(ledger.database, batch) for batch in ("/1", "/2")] == [0, 1]
