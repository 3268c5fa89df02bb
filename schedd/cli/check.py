"""schedd check"""

import os
import time
from collections.abc import Collection, Iterator

import click

from schedd.cli.common import chosen_instance, json_option, print_json
from schedd.cli.tables import paint
from schedd.config import folder, patterns, search
from schedd.config.advice import job_warnings, may_pile_up, settings_warnings
from schedd.config.job import Job
from schedd.config.names import name_problem
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings, read_settings
from schedd.config.survey import Finding, Survey, findings_about, parts_of
from schedd.config.trust import distrust
from schedd.control.state.owner import daemon_uid
from schedd.crontab.double_runs import also_run_by_cron
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch.blocking import Preparer
from schedd.launch.inspection import is_missing
from schedd.launch.preflight import Preflight, script_problems
from schedd.switch.moves import interrupted
from schedd.systemd.double_runs import also_run_by_systemd
from schedd.text import plural, printable


@click.command("check")
@click.argument(
    "targets", metavar="[FILE|FOLDER|JOB]...", nargs=-1, type=click.Path(readable=False)
)
@click.option("--strict", is_flag=True, help="Exit 1 for a warning too.")
@click.option("--no-host", is_flag=True, help="Do not look for users, programs and paths here.")
@json_option
def check_command(targets: tuple[str, ...], strict: bool, no_host: bool, as_json: bool) -> None:
    """Check job files and settings for mistakes.

    With no argument, it checks schedd.toml and all of jobs.d. FILE may also be a schedd.toml, and
    FOLDER a repository's checkout. It prepares each job's launch as the daemon would, and runs none
    of its code. Exits 1 if there is an error, or if a FOLDER has no job.

    \b
    Examples:
      schedd check
      schedd check drafts/backup.toml 'sales/*'
      schedd check --strict --no-host ~/src/company-jobs
    """
    instance = chosen_instance()
    paths = [path for target in targets for path in _paths_of(instance, target)]
    survey = examine(instance, paths, on_host=not no_host)
    findings = sorted(survey.findings, key=lambda finding: finding.file)
    errors = [finding for finding in findings if finding.level == "error"]
    warnings = [finding for finding in findings if finding.level == "warning"]
    fails = bool(errors or (strict and warnings))
    if as_json:
        print_json(
            {
                "ok": not fails,
                "jobs": sorted(job.name for job in survey.jobs),
                "errors": [{"file": each.file, "message": each.message} for each in errors],
                "warnings": [{"file": each.file, "message": each.message} for each in warnings],
            }
        )
    else:
        print_findings(warnings + errors)
        counts = [plural(len(survey.jobs), "valid job"), plural(len(errors), "error")]
        click.echo(", ".join([*counts, plural(len(warnings), "warning")]))
    if fails:
        raise SystemExit(1)


def _paths_of(instance: Instance, target: str) -> list[str]:
    is_file = os.path.isfile(target) and target.lower().endswith(".toml")
    if not is_file and (paths := search.locate(instance, target)[1]):
        return paths if len(paths) == 1 else [str(search.find_job(instance, target))]
    if os.path.isdir(target):
        return [*filter(None, parts_of(instance, os.path.abspath(target)))]
    if os.path.lexists(target):
        return [os.path.abspath(target)]
    if patterns.is_pattern(target):
        return _files_matching(instance, target)
    name = target.removesuffix("/")
    if not name_problem(name) and os.path.isdir(inside := f"{instance.jobs}/{name}"):
        if problem := folder.folder_problem(instance, f"{name}/"):
            raise ScheddError(f"{problem}.")
        return [inside]
    is_path = "." in target or target.startswith("/")
    return [os.path.abspath(target) if is_path else str(search.find_job(instance, target))]


def _files_matching(instance: Instance, pattern: str) -> list[str]:
    jobs = search.jobs_on_disk(instance)
    return [jobs.paths[jobs.files[it]] for it in patterns.choose([pattern], jobs.steps)]


def examine(instance: Instance, paths: list[str], *, on_host: bool = True) -> Survey:
    """Check these files and folders; with none, the whole instance."""
    settings_files = [path for path in paths if _is_settings(instance, path)]
    survey = Survey(instance, Settings({}))
    settings_are_broken = False
    for path in settings_files or [str(instance.settings_file)]:
        try:
            is_own = path == str(instance.settings_file)
            settings = load_settings(instance) if is_own else read_settings(path, check_trust=False)
        except ConfigError as error:
            survey.findings += [Finding("error", path, problem) for problem in error.problems]
            settings_are_broken = True
        else:
            survey.settings = settings
            if on_host and (settings_files or not paths):
                survey.findings += _settings_findings(instance, path, settings)

    jobs_folder = str(instance.jobs)
    if not paths and not os.path.lexists(jobs_folder):
        survey.findings.append(Finding("warning", jobs_folder, "the folder does not exist"))
    elif not paths and (reason := distrust(jobs_folder)):
        survey.findings.append(Finding("error", jobs_folder, f"not trusted: {reason}"))
    elif not paths:
        survey.add_folder(jobs_folder)
    for path in dict.fromkeys(paths):
        if os.path.isdir(path):
            if not survey.add_folder(path):
                survey.findings.append(Finding("error", path, "there is no job file in it"))
        elif path not in settings_files:
            survey.add_file(path)
    survey.check_relations()

    if settings_are_broken:  # then we cannot tell which channels there are
        survey.findings = [
            finding
            for finding in survey.findings
            if not (finding.message.startswith("notify =") and "[channels]" in finding.message)
        ]
    now = time.time()
    survey.findings += findings_about(
        (job, "warning", text) for job in survey.jobs for text in job_warnings(job, now)
    )
    if on_host:
        survey.findings += _launch_findings(instance, survey.jobs)
        doubles = *also_run_by_cron(survey.jobs), *also_run_by_systemd(survey.jobs)
        survey.findings += (Finding("warning", job.path, text) for job, text in doubles)
    else:
        survey.findings += findings_about(
            (job, "warning", text) for job in survey.jobs for text in script_problems(job)
        )
    if on_host and not paths:
        survey.findings += [Finding("warning", *each) for each in interrupted(instance)]
    if pile_up := _pile_up(survey, now):
        root = folder.root_of(survey.jobs[0].path, survey.jobs[0].name)
        survey.findings.append(Finding("warning", root, pile_up))
    return survey


def _pile_up(survey: Survey, now: float) -> str | None:
    if not may_pile_up(survey.jobs):
        return None
    from schedd.control.forecast.forecasts import pile_up

    return pile_up(survey.jobs, survey.settings, now)


def _settings_findings(instance: Instance, path: str, settings: Settings) -> list[Finding]:
    with Preparer(instance) as preparer:
        try:
            warnings = settings_warnings(
                settings, lambda file: preparer.call("the file", file, is_missing, file)
            )
        except ScheddError as error:
            warnings = [str(error)]
        preflight = Preflight(preparer, daemon_uid(instance))
        for key in ("read_groups", "admin_groups"):
            warnings += preflight.unknown_names(key, [f"@{it}" for it in getattr(settings, key)])
    return [Finding("warning", path, text) for text in warnings]


def _launch_findings(instance: Instance, jobs: Collection[Job]) -> Iterator[Finding]:
    with Preparer(instance) as preparer:
        preflight = Preflight(preparer, daemon_uid(instance))
        installed = f"{instance.jobs}/"
        flows = {job.name: job for job in jobs if job.steps}
        yield from findings_about(
            (job, *problem)
            for job in jobs
            for problem in preflight.problems(
                job, is_installed=job.path.startswith(installed), flow=flows.get(job.step_of or "")
            )
        )
    if count := preflight.partly_checked:
        text = (
            f"only root can check the files and programs of {plural(count, 'job')} of other users"
        )
        yield Finding("warning", str(instance.jobs), text)


def _is_settings(instance: Instance, path: str) -> bool:
    above, name = os.path.split(path)
    holds_jobs = os.path.basename(above) == instance.jobs.name or folder.prefix_at(instance, above)
    return name == instance.settings_file.name and not holds_jobs


def print_findings(findings: list[Finding]) -> None:
    for level, path, message in findings:
        label = paint(level, "red" if level == "error" else "yellow")
        click.echo(f"{printable(path)}: {label}: {printable(message)}", err=True)
