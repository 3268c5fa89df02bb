"""schedd check"""

import os
import time
from collections.abc import Collection, Iterator

import click

from schedd.cli.common import chosen_instance, json_option, print_json
from schedd.cli.tables import paint
from schedd.config.advice import job_warnings, pile_up, settings_warnings
from schedd.config.folder import files_defining, find_job
from schedd.config.job import Job
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings, read_settings
from schedd.config.survey import Finding, Survey, findings_about
from schedd.config.trust import distrust
from schedd.control.owner import daemon_uid
from schedd.crontab.doubles import doubled
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch.blocking import Preparer
from schedd.launch.inspection import is_missing
from schedd.launch.preflight import Preflight
from schedd.switch.moves import interrupted
from schedd.text import plural, printable


@click.command("check")
@click.argument("targets", metavar="[FILE]...", nargs=-1, type=click.Path(readable=False))
@json_option
def check_command(targets: tuple[str, ...], as_json: bool) -> None:
    """Check job files and settings for mistakes.

    With no argument, it checks schedd.toml and all of jobs.d. FILE may also be a folder, a job's
    name or a schedd.toml. It prepares each job's launch as the daemon would, and runs none of its
    code. Exits 1 if there is an error; warnings alone do not change the status.

    \b
    Examples:
      schedd check
      schedd check drafts/backup.toml
    """
    instance = chosen_instance()
    survey = examine(instance, [_path_of(instance, target) for target in targets])
    findings = sorted(survey.findings, key=lambda finding: finding.file)
    errors = [finding for finding in findings if finding.level == "error"]
    warnings = [finding for finding in findings if finding.level == "warning"]
    if as_json:
        print_json(
            {
                "ok": not errors,
                "jobs": sorted(job.name for job in survey.jobs),
                "errors": [{"file": each.file, "message": each.message} for each in errors],
                "warnings": [{"file": each.file, "message": each.message} for each in warnings],
            }
        )
    else:
        print_findings(warnings + errors)
        counts = [plural(len(survey.jobs), "valid job"), plural(len(errors), "error")]
        click.echo(", ".join([*counts, plural(len(warnings), "warning")]))
    if errors:
        raise SystemExit(1)


def _path_of(instance: Instance, target: str) -> str:
    is_file = os.path.isfile(target) and target.lower().endswith(".toml")
    if not is_file and files_defining(instance, target):
        return str(find_job(instance, target))
    if os.path.lexists(target) or "/" in target or "." in target:
        return os.path.abspath(target)
    return str(find_job(instance, target))


def examine(instance: Instance, paths: list[str]) -> Survey:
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
            if settings_files or not paths:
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
            survey.add_folder(path)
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
    survey.findings += _launch_findings(instance, survey.jobs)
    survey.findings += [Finding("warning", job.path, text) for job, text in doubled(survey.jobs)]
    if not paths:
        survey.findings += [Finding("warning", *each) for each in interrupted(instance)]
    if crowd := pile_up(survey.jobs, now):
        folder = os.path.dirname(survey.jobs[0].path)
        survey.findings.append(Finding("warning", folder, crowd))
    return survey


def _settings_findings(instance: Instance, path: str, settings: Settings) -> list[Finding]:
    with Preparer(instance) as preparer:
        try:
            warnings = settings_warnings(
                settings, lambda file: preparer.call("the file", file, is_missing, file)
            )
        except ScheddError as error:
            warnings = [str(error)]
    return [Finding("warning", path, text) for text in warnings]


def _launch_findings(instance: Instance, jobs: Collection[Job]) -> Iterator[Finding]:
    with Preparer(instance) as preparer:
        preflight = Preflight(preparer, daemon_uid(instance))
        installed = f"{instance.jobs}/"
        yield from findings_about(
            (job, *problem)
            for job in jobs
            for problem in preflight.problems(job, is_installed=job.path.startswith(installed))
        )
    if count := preflight.partly_checked:
        text = (
            f"only root can check the files and programs of {plural(count, 'job')} of other users"
        )
        yield Finding("warning", str(instance.jobs), text)


def _is_settings(instance: Instance, path: str) -> bool:
    folder, name = os.path.split(path)
    return name == instance.settings_file.name and os.path.basename(folder) != instance.jobs.name


def print_findings(findings: list[Finding]) -> None:
    for level, path, message in findings:
        label = paint(level, "red" if level == "error" else "yellow")
        click.echo(f"{printable(path)}: {label}: {printable(message)}", err=True)
