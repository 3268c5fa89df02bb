"""The record of the slots that have succeeded."""

import random


def test_it_has_the_noted_slots_and_no_others_in_whatever_order_they_came(store):
    chance = random.Random(0)
    for job in map(str, range(100)):
        noted = []
        for _ in range(3):
            slots = [*range(chance.randint(1, 30), chance.randint(30, 60), chance.randint(1, 9))]
            noted += chance.choice([slots, chance.sample(slots, len(slots))])
        for slot in noted:
            store.flows.note_success(job, slot)
        assert {it for it in range(70) if store.flows.has_succeeded(job, it)} == {*noted}


def test_evenly_spaced_slots_take_one_row(store):
    for slot in range(60, 6000, 60):
        store.flows.note_success("job", slot)
    assert store.database.value("SELECT count(*) FROM succeeded_slots") == 1
