"""Playing a case on simulated hosts, and telling the model all that was done."""

import json
from collections import Counter
from contextlib import suppress
from itertools import cycle
from unittest import mock

from schedd import DaemonDown, NoAnswer, ScheddError
from schedd.control import reports
from schedd.control.client import actions, queue
from schedd.engine.flows import fanout
from tests.simulation.drawn_files import made_valid
from tests.simulation.job_folder import JobFolder
from tests.simulation.model import schedules
from tests.simulation.model.cluster import LEASE, ClusterModel
from tests.simulation.model.common import EQUAL, FAILED, NEWS, ORPHAN_SECONDS, ROUNDING
from tests.simulation.model.files import with_defaults
from tests.simulation.model.history import HistoryModel
from tests.simulation.model.host import HostModel
from tests.simulation.network import Network
from tests.simulation.runner import Behaviour
from tests.simulation.world import World
from tests.support import scratch_folder

# The daemon tries again within these times
_RUNNER_SECONDS, _DISK_SECONDS = 1.1, 2.1
_ITEMS_A_PART, _ITEMS_A_REQUEST = 3, 2
_LARGE_RESULTS, _LARGE_BYTES = 16, 200_000


def play(case, server=None, ignored=()):
    """Raises Violation for the first rule that is broken. Returns counts of what was checked.

    A case with several hosts needs a Redis server, which is emptied.
    """
    with scratch_folder() as folder, World(folder, case.start + 0.25) as world:
        if case.hosts > 1:
            player = ClusterPlayer(world, case, ignored, Network(world, server))
        else:
            player = Player(world, case, ignored)
        for number, step, *arguments in case.steps:
            player.take(number, step, *arguments)
        player.finish()
        return player.model.counts


def _result(number, size="object"):
    """One that no other attempt has, unless it is empty."""
    if size == "object":
        return {"attempt": number}
    return None if size is None else [f"{number}.{item}" for item in range(size)]


def _with_program(keys):
    return keys | ({"entrypoint": "tasks:work"} if keys.get("worker") == "warm" else {})


class Player:
    def __init__(self, world, case, ignored):
        self.world, self.case = world, case
        self.files, self.removed, self._versions = {}, {}, {}
        self.settings, self._drained = case.settings, set()
        self._ever_paused = set()
        self._attempts, self._serial = Counter(), 0
        self._behaviours, self._usual_seconds = case.behaviours, 0.4
        world.behave = world.answer = self._behave
        world.patch.setattr(fanout, "ITEMS_A_PART", _ITEMS_A_PART)
        stalls = cycle([False] * 4 + [True])
        world.is_stalled = lambda spec: next(stalls)
        self._defaults, self._large_results = {}, 0
        self.set_up(ignored)
        self._folders = {host: JobFolder(host) for host in world.hosts}

    def set_up(self, ignored):
        self.host = self.world.add_host(**self.case.settings)
        is_pruned = any(key.startswith("history_") for key in self.settings)
        is_restored = any(step[1] == "restore" for step in self.case.steps)
        model = HistoryModel if is_pruned or is_restored else HostModel
        self.model = model(self.world, self.case.settings, ignored)

    def _behave(self, process):
        kind = "only_if" if process.is_condition else process.job.rpartition(":")[2]
        rotation = self._behaviours.get(kind) or [(self._usual_seconds, "succeeded", 2)]
        seconds, outcome, *size = rotation[self._attempts[kind] % len(rotation)]
        self._attempts[kind] += 1
        behaviour = Behaviour(seconds, result=_result(self._attempts.total(), *size))
        if self._large_results and outcome == "succeeded" and not process.is_condition:
            self._large_results -= 1
            result = _result(self._attempts.total()) | {"text": "x" * _LARGE_BYTES}
            return behaviour._replace(result=result)
        if outcome == "ignores TERM":
            return behaviour._replace(ignores_term=True)
        if outcome == "snoozed":
            return behaviour._replace(outcome=outcome, result=2 * seconds + 1)
        if outcome == "cannot run":
            return behaviour._replace(outcome="failed", exception="schedd.errors.CannotRun")
        if isinstance(outcome, int):
            return behaviour._replace(exit_code=outcome)
        return behaviour._replace(outcome=outcome)

    def take(self, number, step, *arguments):
        self.host = self.world.hosts[number % len(self.world.hosts)]
        before = self.world.now, self.host.turns
        getattr(self, step)(*arguments)
        if before == (self.world.now, self.host.turns) and not self.model.has_news:
            return  # such as a start of a daemon that runs
        while any(map(self._has_just_ended_unwatched, self.world.starts + self.world.conditions)):
            self.world.run_for(ORPHAN_SECONDS)
        self.model.check()

    def _has_just_ended_unwatched(self, process):
        is_recent = process.ends <= self.world.now < process.ends + ORPHAN_SECONDS
        return process.is_unwatched and is_recent

    def finish(self):
        """Take away all that holds a run back. Every backlog must then drain."""
        self._behaviours, self._usual_seconds = {}, 0.01
        for number in range(len(self.world.hosts)):
            self.take(number, "start")
            self.take(number, "end_drain")
        for folder in sorted(self._defaults):
            self.take(0, "set_defaults", folder, {})
        for job in sorted(self.files | self.removed):
            self.take(0, "write", job, {})
        self.take(0, "resume_each")
        self.see_out()
        self.model.check_drained()

    def see_out(self):
        self.take(0, "pass_time", 12 * 3600)
        while self._awaiting_approval():
            self.take(0, "approve", 0, False)
            self.take(0, "pass_time", 3600)

    def _note(self, event, *facts):
        self.model.note(self.host, event, *facts)

    def _attempt(self, method, *arguments, **options):
        """The reply, or the error of a refusal."""
        try:
            return self.host.call(method, *arguments, **options)
        except ScheddError as error:
            return error

    def _steer(self, verb, job):
        if job is not None:
            return self._attempt(verb, job)
        result = self.host.command(verb, "--all")
        return ScheddError(result.output) if result.exit_code else None

    def _runs_of(self, job):
        runs = (run for run in self.host.runs() if not run["job"].startswith("@"))
        return [run for run in runs if job in (None, run["job"])]

    def _run_of(self, job, back):
        runs = self._runs_of(job)
        return runs[-1 - back % len(runs)] if runs else None

    # Time

    def pass_time(self, seconds):
        self.world.run_for(seconds)

    def approach(self, interval, offset):
        self.world.run_for((offset - self.host.now) % interval)

    def await_run(self):
        """Until a run has been going for a moment, if one starts soon."""
        count = len(self.world.starts)
        self.world.tasks.wait(lambda: len(self.world.starts) > count, self.world.now + 50)
        self.world.run_for(1.2)

    # Files

    def write(self, job, keys, *others):
        """The others are instances of the same file."""
        jobs, keys = [job, *others], made_valid(keys)
        for folder in self._folders.values():
            folder.make_room_for(job)
        self._serial += 1
        self.files |= dict.fromkeys(jobs, keys)
        self._versions |= dict.fromkeys(jobs, str(self._serial))
        table = _with_program(keys)
        if "on_calendar" in table:
            del table["schedule"]
        if "holidays" in table:
            table["schedule"] += f" {schedules.BUSINESS_DAY}"
        if "steps" in keys:
            table["steps"] = {name: _with_program(own) for name, own in keys["steps"].items()}
        for host in self.world.hosts:
            for name in jobs:
                self.model.note(host, "written", name, self._keys_of(name))
        for folder in self._folders.values():
            folder.write(jobs, table | {"env": {"VERSION": self._versions[job]}})

    def _keys_of(self, job):
        own = self.files[job] | {"version": self._versions[job]}
        return with_defaults(job, own, self._defaults)

    def write_alike(self, instances):
        """Give all the instances of a file the keys of the first."""
        if instances[0] in self.files:
            self.write(instances[0], self.files[instances[0]], *instances[1:])

    def set_defaults(self, name, keys):
        for folder in self._folders.values():
            folder.make_room_for(f"{name}/_defaults")
        self._serial += 1
        self._defaults[name] = keys | {"version": str(self._serial)}
        for host, folder in self._folders.items():
            for job in (it for it in folder.tables if it.startswith(f"{name}/")):
                self.model.note(host, "written", job, self._keys_of(job))
        for host in self.world.hosts:
            env = {f"VERSION_{name.count('/')}": str(self._serial)}
            host.save(f"{name}/_defaults", keys | {"env": env})

    def edit(self, job, keys):
        if job in self.files:
            self.write(job, self.files[job] | keys)

    def edit_step(self, job, step, keys):
        """Change or add a step, or with None take it out."""
        if steps := self.files.get(job, {}).get("steps"):
            steps = steps | {step: keys and steps.get(step, {}) | keys}
            self.edit(job, {"steps": {name: it for name, it in steps.items() if it is not None}})

    def remove(self, job):
        if job in self.files:
            self.removed[job] = self.files.pop(job)
            self._remove_from(self.world.hosts, job)

    def _remove_from(self, hosts, job):
        for host in hosts:
            if job in self._folders[host].tables:
                self._folders[host].remove(job)
                self.model.note(host, "written", job, None)

    def put_back(self, job):
        if job not in self.files and job in self.removed:
            self.write(job, self.removed[job])

    def configure(self, settings):
        self.settings = settings
        self._note("configured", settings)
        self.host.configure(**settings)

    # Operations

    def reload(self):
        if self.host.is_up:
            assert self.host.command("reload").exit_code == 0

    def enqueue(self, job, options):
        if self.host.is_up:
            count = options.get("count", 1)
            plain = {name: value for name, value in options.items() if name != "count"}
            items = [self._serial + 1 + number for number in range(count)]
            self._serial += count
            if plain.keys() & {"unique", "debounce"}:
                items = [EQUAL]
            if plain.keys() & {"retries", "retry_delay", "timeout"}:
                reply = self._enqueue_as_a_task_does(job, items, plain)
            elif count == 1:
                reply = self._attempt("enqueue", job, items[0], **plain)
            else:
                reply = self._attempt("enqueue_many", job, items, **plain)
                reply = reply if isinstance(reply, ScheddError) else reply[0]
            if isinstance(reply, NoAnswer) or not isinstance(reply, DaemonDown):
                self._note("enqueued", job, items, plain, reply)

    def enqueue_bulk(self, job, count):
        """It takes several requests, and the daemon adds its runs over several turns."""
        with mock.patch.object(queue, "MAX_ITEMS", _ITEMS_A_REQUEST):
            self.enqueue(job, {"count": count})

    def _enqueue_as_a_task_does(self, job, items, options):
        names = {"id": "key", "key": "limit_key"}
        arguments = {names.get(name, name): value for name, value in options.items()}
        arguments |= {"job": job, "items": [json.dumps(item) for item in items]}
        try:
            return self.host.report(actions.call_by_name, "enqueue_with", arguments)["first"]
        except ScheddError as error:
            return error

    def trigger(self, job, options=()):
        """The option `back` is how many seconds ago its slot is, at least."""
        if self.host.is_up:
            self._serial += 1
            data, slot = self._serial if "data" in options else None, None
            if "back" in options:
                slot = int(self.host.now) - options["back"]
                slot = [slot, *schedules.slots(self.files.get(job, {}), slot - 300, slot)][-1]
            given = {"slot": slot, "data": data}
            given = {name: value for name, value in given.items() if value is not None}
            self._note("triggered", job, slot, data, self._attempt("trigger", job, **given))

    def backfill(self, job, back, seconds, options):
        if self.host.is_up:
            last = int(self.host.now) - back
            first = [last, *schedules.slots(self.files.get(job, {}), last - seconds, last)[:-7:-1]][
                -1
            ]
            reply = self._attempt("backfill", job, first, last, **options)
            self._note("backfilled", job, first, last, options, reply)

    def _awaiting_approval(self):
        return [run for run in self.host.runs() if run["awaits_approval"]]

    def approve(self, back, by_flow):
        """With nothing to approve, it tries another run."""
        if self.host.is_up and (runs := self._awaiting_approval() or self._runs_of(None)):
            run = runs[-1 - back % len(runs)]
            run = self.host.run(run["flow"]) if by_flow and run["flow"] else run
            self._note("approved", run, self._attempt("approve", run["id"]))

    def wait(self, job, back):
        if self.host.is_up and (run := self._run_of(job, back)):
            with suppress(TimeoutError):
                record = self.host.call("wait", run["id"], timeout=3)
                self.model.compare_reply(record, self.host.run(run["id"]))

    def run_once(self, job, seconds):
        if job in self.files and "steps" not in (keys := self._keys_of(job)):
            spec = {"env": {"VERSION": keys["version"]}, "lock": keys.get("lock")}
            limits = keys.get("concurrency", 1), self.settings.get("locks", {})
            self.host.run_once(job, seconds, spec, *limits)

    def pause(self, job):
        self._ever_paused.add(job)
        self._note("paused", job, self._steer("pause", job))

    def resume(self, job):
        if self.host.is_up:
            self._note("resumed", job, self._steer("resume", job))

    def resume_each(self):
        self.resume(None)
        paused = self.host.report(reports.list_jobs, only="paused")["jobs"]
        steps = {job for job in self._ever_paused if job and ":" in job}  # listed or not
        for job in sorted({it["name"] for it in paused} | steps):
            self.resume(job)

    def drain(self, seconds=None):
        self._drained.add(self.host)
        self._note("drained", True, self.host.call("drain", seconds))

    def drain_for(self, seconds):
        self.drain(seconds)
        self.world.run_for(seconds - ROUNDING / 2)
        self._note("drained", False, None)
        self.world.run_for(ROUNDING)

    def undrain(self):
        self._note("drained", False, self.host.call("undrain"))

    def end_drain(self):
        if self.host in self._drained:
            self.undrain()

    def cancel(self, job):
        self._note("cancelled_job", job, self._steer("cancel", job))

    def cancel_run(self, job, back):
        going = [run for run in self._runs_of(None) if run["activity"]]  # files of steps
        if run := going[-1] if going and back == 1 else self._run_of(job, back):
            self._note("cancelled_run", run, self._attempt("cancel", run["id"]))

    def retry(self, job):
        if self.host.is_up:
            self._note("retried_job", job, self._steer("retry", job))

    def retry_run(self, job, back, step=None):
        if self.host.is_up and (run := self._run_of(job, back)):
            reply = self._attempt("retry", run["id"], **({"from_step": step} if step else {}))
            self._note("retried_run", run, step, reply)

    retry_from = retry_run

    def retry_failure(self, back):
        failed = [run for run in self._runs_of(None) if run["state"] in FAILED]
        if self.host.is_up and failed:
            run = failed[-1 - back % len(failed)]
            self._note("retried_run", run, None, self._attempt("retry", run["id"]))

    def back_up(self):
        self._note("backed_up", self.host.command("backup", self._backup()))

    def restore(self):
        if self._backup().exists():
            self._note("restored", self.host.is_up, self.host.command("restore", self._backup()))

    def _backup(self):
        return self.world.folder / f"{self.host.name}.backup"

    # The daemon and the machine

    def start(self):
        if not self.host.is_up:
            self._note("came_up")
            self.host.start()

    def stop(self):
        if self.host.is_up:
            self._note("went_down")
            self.host.stop()

    def kill(self):
        if self.host.is_up:
            self._note("went_down")
            self.host.kill()

    def crash(self, point, commits):
        if (host := self.host).is_up:
            host.crash(point, commits)
            if self.world.tasks.wait(lambda: not host.is_up, self.world.now + 30):
                self._note("went_down")
            host.crash_point = None
            self.world.run_for(0)

    def crash_in_enqueue(self, job, point):
        if self.host.is_up and job in self.files:
            self.host.crash(point)
            self.enqueue(job, {"count": 3})
            self.host.crash_point = None
            if not self.host.is_up:
                self._note("went_down")

    def crash_in_bulk(self, job, count, point, commits):
        """The daemon is started again, since it may have accepted runs that it has yet to add."""
        if self.host.is_up and job in self.files:
            self.host.crash(point, commits)
            self.enqueue_bulk(job, count)
            self.host.crash_point = None
            if not self.host.is_up:
                self._note("went_down")
                self.start()

    def cut_power(self):
        self._note("went_down")
        self._note("lost_power")
        self.host.cut_power()

    def kill_runners(self):
        self._note("lost_runners")
        self._stall(self.host.kill_runners, lambda: self.world.run_for(_RUNNER_SECONDS))

    def freeze(self, seconds):
        if self.host.is_up:
            self._stall(lambda: self.host.freeze_for(seconds))

    def fill_disk(self, seconds):
        if self.host.is_up:
            self._stall(
                lambda: self.host.fill_disk_for(seconds), lambda: self.world.run_for(_DISK_SECONDS)
            )

    def _stall(self, *steps):
        self._note("stalled", True)
        for step in steps:
            step()
        self._note("stalled", False)

    def step_clock(self, seconds):
        self._note("clock_stepped", seconds)
        self.host.step_clock(seconds)


class ClusterPlayer(Player):
    def __init__(self, world, case, ignored, network):
        self.network = network
        super().__init__(world, case, ignored)

    def set_up(self, ignored):
        for name in "abc"[: self.case.hosts]:
            cluster = {"url": self.network.url, "host": name, "lease": LEASE}
            self.world.add_host(name, **self.settings, cluster=cluster)
        self.model = ClusterModel(self.world, self.settings, ignored, self.network)
        self._maxmemory = 0
        self.world.run_for(NEWS)

    def finish(self):
        self.take(0, "make_room")
        self.take(0, "recover", LEASE + NEWS)
        super().finish()

    def see_out(self):
        """A pause that a host had yet to pass on may come after the `resume`."""
        before, stills = None, 0
        while stills < 10:
            for number in range(len(self.world.hosts)):
                self.take(number, "resume_each")
                for _ in self._awaiting_approval():
                    self.take(number, "approve", 0, False)
            self.take(0, "pass_time", LEASE)
            if not (remaining := [*self.model.open_runs(), *self.model.owed_by_inbox()]):
                break
            before, stills = remaining, stills + 1 if remaining == before else 0
        self.take(0, "pass_time", NEWS)  # for all hosts to hear of the last result

    def remove_here(self, job):
        self._remove_from([self.host], job)

    def cut_off(self):
        self._note("cut_off", True)
        self.network.cut_off.add(self.host)

    def lose_replies(self, count):
        self.network.replies_to_lose[self.host] = count
        self._stall(lambda: self.world.run_for(0))

    def stop_redis(self):
        self._note("redis_down", True)
        self.network.is_up = False

    def restart_redis_empty(self):
        self.make_room()
        self._note("wiped")
        self.network.restart_empty()

    def limit_redis(self, megabytes):
        self._maxmemory = megabytes * 2**20
        self._note("limited_redis", self._maxmemory)
        self.make_room()

    def fill_redis(self):
        self._note("filled_redis", True)
        self.network.set_maxmemory(1)

    def make_room(self):
        self._note("filled_redis", False)
        self.network.set_maxmemory(self._maxmemory)

    def return_large_results(self):
        """From the next few attempts, and once in a case: each check reads them all."""
        if not self.model.has_large_results:
            self._note("large_results")
            self._large_results = _LARGE_RESULTS

    def add_to_inbox(self, job, fields):
        if self.network.is_up:
            self._serial += 1
            is_added = self.network.add_to_inbox({"job": job, "data": self._serial} | fields)
            self._note("added_to_inbox", job, self._serial, fields, is_added)

    def reconnect(self):
        if self.host in self.network.cut_off:
            self._note("cut_off", False)
            self.network.cut_off.remove(self.host)
        if not self.network.is_up:
            self._note("redis_down", False)
            self.network.is_up = True

    def recover(self, seconds):
        """Bring back every host, and let the cluster calm down."""
        for host in self.world.hosts:
            self.host = host
            self.reconnect()
            self.start()
        self.world.run_for(seconds)

    def have_wrong_clock(self, seconds, lasting):
        self.step_clock(seconds)
        self.world.run_for(lasting)
        self.step_clock(-seconds)
