import itertools
import os
import shutil

import pytest

from schedd.store.ledger import Ledger
from tests.engine.simulation import Episode


def play(folder, seed):
    folder = folder / str(seed)
    folder.mkdir()
    episode = Episode(folder, seed)
    try:
        return episode.play()
    finally:
        episode.world.database.close()
        shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_promises_hold_through_crashes_reloads_and_clock_changes(tmp_path):
    wanted = 1_000_000 if os.environ.get("SCHEDD_SOAK") else 50_000
    slots = 0
    for seed in itertools.count():
        print(f"seed {seed}, after {slots:,} slots")
        slots += play(tmp_path, seed)
        if slots >= wanted:
            break
    print(f"{slots:,} slots checked")


def test_without_the_stored_claim_a_slot_starts_twice(tmp_path, monkeypatch):
    def forget_claims(ledger, read=Ledger.active):
        return [run for run in read(ledger) if (run.state, run.trigger) != ("claimed", "schedule")]

    monkeypatch.setattr(Ledger, "active", forget_claims)
    states = Ledger.job_states

    def unclaimed(ledger):
        for state in (found := states(ledger)):
            state.claim = 0
        return found

    monkeypatch.setattr(Ledger, "job_states", unclaimed)
    episode = Episode(tmp_path, seed=0)
    episode.world.on_start = episode.check_once
    with pytest.raises(AssertionError, match="started twice"):
        episode.play()
