from schedd.engine import backlog, steering
from schedd.model import Run
from tests.engine.test_slots import taking
from tests.engine.world import NOON


def test_higher_priority_goes_first_then_the_oldest_and_a_delay_holds(world):
    world.write("a")
    first = world.enqueue("a")
    late = world.enqueue("a", priority=9, due=NOON + 30)
    low, plain = world.enqueue("a", priority=-1), world.enqueue("a", count=2)
    high = world.enqueue("a", priority=5)
    manual = backlog.add(world.engine, world.engine.jobs["a"], "manual").id
    world.run_to(40)
    assert [it.run for it in world.starts] == [first, manual, high, plain, plain + 1, low, late]
    assert world.started("a")[-1] == 30


def test_retries_back_off_to_a_limit_and_survive_a_restart(world):
    world.behave = taking(1, "failed")
    world.write("a", schedule="1 12 * * *", retries=4, retry_delay="10s", retry_max_delay="50s")
    world.run_to(75)
    world.down_for(5)
    assert not world.engine.troubled
    world.run_to(1000)
    assert world.started("a") == [60, 71, 92, 133, 184]
    assert [(run.state, run.attempt) for run in world.runs("a")] == [("failed", 5)]
    assert world.engine.troubled == {"a"}


def test_retry_backoff_is_the_factor_between_delays(world):
    world.behave = taking(1, "failed")
    world.write("a", schedule="1 12 * * *", retries=3, retry_delay="10s", retry_backoff=3)
    world.run_to(1000)
    assert world.started("a") == [60, 71, 102, 193]


def test_a_cancelled_run_is_not_retried(world):
    world.behave = taking(100)
    world.write("a", retries=3)
    run = world.ledger.get(world.enqueue("a"))
    steering.cancel(world.engine, run, "cancelled on request")
    world.turn(crash="after commit")
    world.boot_daemon()
    world.run_for(200)
    assert [(run.state, run.attempt) for run in world.runs("a")] == [("cancelled", 1)]


def test_a_lost_enqueued_run_goes_again_once_and_then_by_retries(world):
    world.behave = taking(100)
    world.write("a", retries=1, retry_delay=0)
    world.enqueue("a")
    for _ in range(3):
        world.run_for(1)
        world.cut_power()
        world.boot_daemon()
    assert [it.attempt for it in world.starts] == [1, 2, 3]
    assert world.runs("a")[0].state == "lost"


def test_a_run_that_was_claimed_and_not_started_is_not_charged(world):
    world.write("a")
    world.ledger.add_like(Run(world.ledger.reserve(1), "a", "enqueue", 0), [None])
    world.engine.stir("a")
    world.turn(crash="after commit")
    world.boot_daemon()
    world.run_for(1)
    assert [(run.state, run.attempt, run.losses) for run in world.runs("a")] == [
        ("succeeded", 1, 0)
    ]


def test_a_rate_limit_holds_in_every_window_and_across_a_restart(world):
    world.behave = taking(0.1)
    world.write("a", rate_limit="3/10s", concurrency=2)
    world.enqueue("a", count=7)
    world.run_for(2)
    world.down_for(1)
    world.run_for(30)
    assert world.started("a") == [0.5, 0.5, 0.6, 10.5, 10.5, 10.6, 20.5]


def test_a_backlog_does_not_keep_a_lock_from_other_jobs(world):
    world.write("a", lock="x")
    world.write("b", lock="x")
    world.enqueue("a", count=50)
    world.enqueue("b", count=2)
    world.run_for(2.9)
    assert [it.job.name for it in world.starts][:6].count("b") == 2


def test_failures_in_a_row_pause_the_job_and_only_a_trigger_runs_it(world):
    world.behave = taking(1, "failed")
    world.write("a", pause_after_failures=2)
    world.enqueue("a", count=4)
    world.run_for(10)
    entry = world.engine.jobs["a"]
    assert entry.state.pause_reason == "paused after 2 failed runs in a row"
    manual = backlog.add(world.engine, entry, "manual")
    world.run_for(10)
    assert [it.run for it in world.starts] == [1, 2, manual.id]
    steering.resume(world.engine, entry)
    world.run_for(10)
    assert len(world.starts) == 5


def test_enqueued_runs_wait_for_a_removed_job_to_come_back(world):
    world.write("a")
    world.enqueue("a", count=3)
    world.remove("a")
    world.down_for(60)
    world.write("a")
    world.run_for(5)
    assert [run.state for run in world.runs("a")] == ["succeeded"] * 3


def test_a_chain_fans_out_and_in(world):
    world.write("top")
    world.write("left", depends_on=["top"])
    world.write("right", depends_on=["top"])
    world.write("bottom", depends_on=["left", "right"])
    world.behave = lambda process: (5 if process.job.name == "right" else 1, "succeeded")
    world.enqueue("top")
    world.run_for(3)
    world.down_for(1)
    world.run_for(60)
    assert [world.started(name) for name in ("left", "right", "bottom")] == [[1.5], [1.5], [6.5]]


def test_a_failed_parent_holds_its_child_back(world):
    world.write("a")
    world.write("b")
    world.write("child", depends_on=["a", "b"])
    for name, outcome in [("a", "succeeded"), ("a", "failed"), ("b", "succeeded")]:
        world.behave = taking(1, outcome)
        world.enqueue(name)
        world.run_for(5)
    assert world.runs("child") == []
    world.enqueue("a")
    world.run_for(5)
    assert [run.trigger for run in world.runs("child")] == ["dependency"]


def test_a_cycle_does_not_run_for_ever(world):
    world.write("a", depends_on=["b"])
    world.write("b", depends_on=["a"])
    world.enqueue("a")
    world.run_for(60)
    assert len(world.starts) == 1
