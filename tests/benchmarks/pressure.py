"""Whether a scheduled job stays on time beside a long queue, or a flood of output."""

import math
import time

from tests.benchmarks.arena import Arena, Job, memory, next_multiple, sleep_until, timed
from tests.benchmarks.instance import Schedd
from tests.benchmarks.queues import wait_for_success
from tests.benchmarks.report import Table
from tests.benchmarks.starts import coming_delays, delays, spread


def _ticking(arena):
    schedd = Schedd(arena)
    schedd.load([Job("tick", arena.probe("tick"))])
    return schedd


def _lateness(samples, when):
    return {f"{when}: lateness {name}": figure for name, figure in spread(samples).items()}


def _slots_since(began):
    return range(math.ceil(began), max(math.ceil(began) + 1, next_multiple(1)))


def _backlog(count, slots):
    with Arena() as arena:
        schedd = _ticking(arena)
        schedd.write_task("nothing", "nothing", worker="warm")
        schedd.start()
        client = schedd.client()
        client.pause("nothing")
        arena.until(arena.starts, "the first start")
        figures, began = {"empty queue: memory, MB": memory()}, time.time()
        client.enqueue_many("nothing", ({"n": n} for n in range(count)))
        figures["enqueuing: time, s"] = time.time() - began
        figures |= _lateness(delays(arena, _slots_since(began)), "enqueuing")
        figures |= _lateness(coming_delays(arena, slots), "waiting")
        figures["waiting: memory, MB"] = memory()
        figures["waiting: `status`, ms"] = timed(schedd.run, "status") * 1000
        client.resume("nothing")
        return figures | _lateness(coming_delays(arena, slots), "draining")


def backlog(plan):
    count, slots = plan.size(1_000_000), plan.slots // 3
    table = Table(
        f"Beside a queue of {count:,} runs",
        f"The lateness is that of another job, due every second: {slots} slots each while the "
        "runs wait and while they drain.",
    )
    table.fill("schedd", _backlog, count, slots)
    yield table


def _flood(source, size):
    with Arena() as arena:
        schedd = _ticking(arena)
        schedd.write_job("flood", command=f"{source} | head -c {size}")
        schedd.start()
        client = schedd.client()
        arena.until(arena.starts, "the first start")
        sleep_until(next_multiple(1, ahead=0.1) - 0.1)
        before, began = memory(), time.time()
        wait_for_success(client, client.enqueue("flood"))
        figures = {"throughput, MB/s": size / 1e6 / (time.time() - began)}
        figures |= _lateness(delays(arena, _slots_since(began)), "another job")
        return figures | {"memory before, MB": before, "peak memory, MB": memory("VmHWM")}


def flood(plan):
    table = Table("Log throughput", "One job floods its log, while another is due every second.")
    for title, source, size in (
        ("80-byte lines", f"yes {'x' * 79}", 10**9),
        ("one line", "tr '\\0' x </dev/zero", 10**9),
        ("2-byte lines", "yes", 20 * 10**6),
        ("random bytes", "cat /dev/urandom", 20 * 10**6),
    ):
        table.fill(f"{plan.size(size) / 1e6:,.0f} MB, {title}", _flood, source, plan.size(size))
    yield table
