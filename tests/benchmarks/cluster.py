"""Several daemons on one Redis, all on this machine."""

from functools import partial

from redis import Redis

from tests.benchmarks import queues, supplies
from tests.benchmarks.arena import Arena, Job, next_multiple, sleep_until
from tests.benchmarks.instance import Schedd
from tests.benchmarks.report import Ratio, Table
from tests.benchmarks.starts import coming_delays, spread

_JOBS = 20


def _hosts(arena, port, count):
    cluster = {"url": f"redis://127.0.0.1:{port}"}
    return [Schedd(arena, f"host{n}", cluster=cluster) for n in range(count)]


def _start_all(arena, port, hosts):
    for host in hosts:
        host.start()
    arena.until(Redis("127.0.0.1", port).dbsize, "the daemons to use Redis", 10)


def _lateness(count, slots):
    with Arena() as arena:
        port = arena.redis(synced=True)
        hosts = _hosts(arena, port, count)
        for host in hosts:
            host.load([Job("tick", arena.probe("tick"))])
        _start_all(arena, port, hosts)
        return spread(coming_delays(arena, slots))


def _queue(many, few):
    with Arena() as arena:
        port = arena.redis(synced=True)
        redis = Redis("127.0.0.1", port)

        def is_shared():
            return sum(map(redis.zcard, redis.keys("*:queue:nothing"))) == many

        settle = partial(arena.until, is_shared, "the runs to reach Redis", pause=0.002)
        return queues.through_schedd(_hosts(arena, port, 1)[0], many, few, settle=settle)


def cluster(plan):
    slots = plan.slots // 2
    table = Table(
        "Start lateness in a cluster", f"Over {slots} slots. Redis has `appendfsync always`."
    )
    table.fill("3 daemons", _lateness, 3, slots)
    yield table
    many, few = plan.size(10_000), plan.size(1000)
    table = Table(
        "The cluster's queue, runs a second",
        f"One daemon, and no-op runs: {many:,} in bulk and drained, {few:,} singly. Redis has "
        "`appendfsync always`. The bulk enqueue ends, and the drain begins, when Redis has all "
        "the runs.",
        {queues.DRAIN: [Ratio(2, at_least=True)], queues.SINGLE: [Ratio(1, at_least=True)]},
    )
    table.fill("schedd", _queue, many, few, rounds=plan.rounds)
    if not plan.only_schedd:
        table.fill(queues.BULLMQ, queues.bullmq, many, few, rounds=plan.rounds)
    yield table


def _counters(redis):
    info = redis.info("everything")
    calls = sum(value["calls"] for name, value in info.items() if name.startswith("cmdstat_"))
    return calls, info["used_cpu_sys"] + info["used_cpu_user"]


def _traffic(arena, redis, seconds):
    """The command statistics include those run by scripts, which only MONITOR tells apart."""
    began = next_multiple(1, ahead=0.1) + 0.5
    sleep_until(began)
    calls_before, cpu_before = _counters(redis)
    sleep_until(began + seconds)
    calls, cpu = _counters(redis)
    redis.echo(began)
    monitor = arena.path / "monitor"
    arena.until(lambda: f'"ECHO" "{began}"' in monitor.read_text(), "MONITOR")
    scripted = monitor.read_text().split('"INFO" "everything"')[-2].count(" [0 lua] ")
    starts = [at for ats in arena.starts().values() for at in ats if began < at < began + seconds]
    sent = calls - calls_before - scripted - 1  # one is our own INFO
    return {"sent": sent, "scripted": scripted, "cpu": cpu - cpu_before, "starts": len(starts)}


def _fleet(count, seconds):
    with Arena() as arena:
        port = arena.redis()
        hosts, redis = _hosts(arena, port, count), Redis("127.0.0.1", port)
        for host in hosts:
            host.load(arena.idle_jobs(_JOBS))
        _start_all(arena, port, hosts)
        with (arena.path / "monitor").open("w") as record:
            cli = supplies.program("redis-cli", "redis-tools")
            arena.spawn(cli, "-h", "127.0.0.1", "-p", port, "monitor", stdout=record)
        arena.until((arena.path / "monitor").read_text, "MONITOR")
        idle = _traffic(arena, redis, seconds)
        for host in hosts:
            host.load([Job(f"job{n}", arena.probe(n)) for n in range(_JOBS)])
        arena.until(lambda: len(arena.starts()) == _JOBS, "every job to start")
        sleep_until(next_multiple(1, ahead=1))  # for the last host to have read the files
        busy, slots = _traffic(arena, redis, seconds), _JOBS * seconds
        return {
            "idle: commands sent a second": idle["sent"] / seconds,
            "idle: commands in scripts a second": idle["scripted"] / seconds,
            "commands sent a slot": (busy["sent"] - idle["sent"]) / slots,
            "commands in scripts a slot": (busy["scripted"] - idle["scripted"]) / slots,
            "Redis's CPU time a slot, ms": (busy["cpu"] - idle["cpu"]) / slots * 1000,
            "starts a slot": busy["starts"] / slots,
        }


def fleet(plan):
    seconds = 2 * plan.rounds
    table = Table(
        "Redis commands",
        f"For the whole fleet, over {seconds} s idle and {seconds} s with {_JOBS} jobs due every "
        "second, which can share commands. The figures for a slot leave out the idle traffic. "
        "The CPU time includes that of MONITOR, so it is an upper bound.",
    )
    for count in (1, 3) if plan.quick else (1, 5, 20):
        table.fill(f"{count} daemon{'s' * (count > 1)}", _fleet, count, seconds)
    yield table
