"""What `schedd run-once --dry-run` shows."""

import shlex
from typing import Any

import click

from schedd.config.job import Job
from schedd.instance import Instance
from schedd.launch import accounts, spec
from schedd.runner.protocol import Spec
from schedd.text import duration, printable

Plan = dict[str, Any]


def job_plan(
    instance: Instance, job: Job, account: accounts.Account, built: Spec, data: str | None
) -> Plan:
    # Only the values that schedd itself sets are shown: any other may be a password.
    own = spec.own_variables(job, instance, account)
    command = built.get("argv") or [*job.shell, "-c", built.get("script", "")]
    return {
        "job": job.name,
        "file": job.path,
        "user": account.name,
        "uid": account.uid,
        "gid": account.gid,
        "workdir": built["workdir"],
        "command": None if job.command is None else command,
        "only_if": job.only_if,
        "entrypoint": job.entrypoint,
        "tasks": job.tasks or None,
        "django": job.django,
        "python": built.get("python"),
        "args": built.get("args"),
        "data": None if data is None else f"{len(data.encode()):,} bytes",
        "timeout": job.timeout,
        "sandbox": job.sandbox,
        "writable": built["sandbox"]["writable"] if job.sandbox else None,
        "network": "loopback only" if job.sandbox and not job.network else None,
        "env": {
            name: value if value == own.get(name) and name not in job.secrets else None
            for name, value in built["env"].items()
        },
    }


def step_plan(step: Job, launch: Plan | str) -> Plan:
    """A step's links and how it would start. `launch` is its `job_plan`, or why it has none."""
    return {
        "job": step.name,
        "after": step.depends_on,
        "when": step.when,
        "for_each": step.for_each,
        "approve": step.approve,
        "concurrency": step.concurrency,
        "problem": launch if isinstance(launch, str) else None,
        **({} if isinstance(launch, str) else launch),
    }


def print_flow(head: Job, steps: list[Plan]) -> None:
    print_rows({"flow": head.name, "file": head.path})
    for step in steps:
        click.echo()
        after = ", ".join(step["after"]) or "the start of the flow"
        when = step["when"] != "success" and step["when"]
        at_once = step["for_each"] and step["concurrency"]
        print_rows(step | {"after": after, "when": when, "concurrency": at_once, "file": None})


def print_rows(plan: Plan) -> None:
    if "user" in plan:
        plan["user"] += f" (uid {plan.pop('uid')}, gid {plan.pop('gid')})"
        plan["timeout"] = plan["timeout"] and duration(plan["timeout"])
    variables = plan.pop("env", {})
    rows = [(key, shlex.join(it) if isinstance(it, list) else it) for key, it in plan.items() if it]
    for count, (name, value) in enumerate(variables.items()):
        rows.append(("" if count else "env", f"{name}={'(hidden)' if value is None else value}"))
    for label, text in rows:
        click.echo(f"{label:<11} {printable('true' if text is True else str(text))}")
