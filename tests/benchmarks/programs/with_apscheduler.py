"""with_apscheduler.py READY_COMMAND: run the jobs of ./jobs.json."""

import json
import os
import signal
import sys

from apscheduler.executors.pool import ProcessPoolExecutor, ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger


def main():
    # Threads are made as needed; the default of 10 would hold up jobs that last.
    executors = {"default": ThreadPoolExecutor(1000)}
    defaults = {"misfire_grace_time": None}
    scheduler = BackgroundScheduler(executors=executors, job_defaults=defaults, timezone="UTC")
    with open("jobs.json") as file:
        jobs = json.load(file)
    if functions := sum(job[1] == "tasks:probe" for job in jobs):
        scheduler.add_executor(ProcessPoolExecutor(min(functions, os.cpu_count())), "processes")
    for name, command, second, minute, hour in jobs:
        trigger = CronTrigger(second=second, minute=minute, hour=hour, timezone="UTC")
        if command == "tasks:probe":
            scheduler.add_job(command, trigger, executor="processes")
        else:  # system() is quicker than subprocess, and lets other threads run
            scheduler.add_job(os.system, trigger, [command], id=name)
    scheduler.start()
    os.system(sys.argv[1])
    signal.pause()


if __name__ == "__main__":
    main()
