from schedd.store import intake
from schedd.store.runs import RunStore


def restart(store):
    store.commit()
    intake.abandon(store.database, None)
    return RunStore(store.database)


def test_an_accepted_batch_arrives_whole_across_restarts_and_no_other_does(store):
    parts = [["1", None], ['"ü \\"x\\""', '{"a": [1]}'], ["null"]]
    for part in parts:
        intake.add_part(store.database, "/mine", part)
        intake.add_part(store.database, "/cut off", ["0"])
    first, request = store.reserve(5), {"job": "a", "priority": 3, "due": 9.0, "owner": 1000}
    intake.accept(store, "/mine", first, request)
    store = restart(store)
    assert store.reserve(1) == first + 5
    for offset, items in zip((0, 2, 4), parts, strict=True):
        assert intake.has_parts_from(store.database, "a", first)
        assert intake.take_part(store.database) == (first + offset, request | {"id": first}, items)
        store = restart(store)
    assert not intake.has_parts_from(store.database, "a", first)
    assert not intake.take_part(store.database)
    assert store.database.rows("SELECT * FROM intake_data") == []


def test_abandoning_one_batch_spares_another(store):
    for batch in ("/1", "/2"):
        intake.add_part(store.database, batch, [None])
    intake.abandon(store.database, "/1")
    assert [intake.size_of(store.database, batch) for batch in ("/1", "/2")] == [0, 1]
