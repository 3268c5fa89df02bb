"""Writes the man pages and shell completions, from the definitions that the program itself uses.

Usage: manuals.py SHARE_FOLDER DATE
"""

import gzip
import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from schedd import __version__
from schedd.cli import schedd
from schedd.config.job import FILE_KEYS
from schedd.config.record import Key
from schedd.config.reference import places
from schedd.config.settings import Channel, Cluster, Settings

COMPLETIONS = {
    "bash": "bash-completion/completions/schedd",
    "zsh": "zsh/vendor-completions/_schedd",
    "fish": "fish/vendor_completions.d/schedd.fish",
}

FILES = {
    "/etc/schedd/jobs.d/": "One file a job: see schedd-job(5).",
    "/etc/schedd/schedd.toml": "Settings: see schedd.toml(5).",
    "/var/lib/schedd/": "State and history.",
    "/var/spool/schedd/": "The inputs and scratch folders of flows, and results on their way.",
    "/var/log/schedd/": "The daemon's log, and each job's under jobs/.",
    "~/.config/schedd/, ~/.local/state/schedd/": "The same, for a user's own instance.",
}

EXAMPLE_JOB = """\
schedule = "every weekday at 6:30"
command  = "make -C /srv/reports daily"
user     = "www-data"
timeout  = "20m"\
"""

EXAMPLE_STEPS = """\
schedule = "at 02:00"
[steps.dump]
command = "./dump > $SCHEDD_FLOW_DIR/orders.csv"
[steps.load]
command = "./load $SCHEDD_FLOW_DIR/orders.csv"\
"""


def roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    text = text.replace("~", r"\(ti").replace("^", r"\(ha")
    text = re.sub(r"`([^`]+)`", r"\\fB\1\\fR", text)
    text = re.sub(r"[^\x00-\x7f]", lambda match: rf"\[u{ord(match[0]):04X}]", text)
    return re.sub(r"(?m)^\.", r"\\&.", text)


def paragraphs(text: str) -> Iterator[str]:
    """As in --help, a paragraph that starts with a backspace keeps its lines."""
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        if paragraph.startswith("\b"):
            yield f".PP\n.nf\n{roff(paragraph[2:])}\n.fi"
        else:
            yield f".PP\n{roff(' '.join(paragraph.split()))}"


def items(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in pairs:
        yield f".TP\n\\fB{roff(term)}\\fR\n{roff(' '.join(meaning.split()))}"


def options(command: click.Command, context: click.Context) -> Iterator[str]:
    records = (parameter.get_help_record(context) for parameter in command.params)
    return items(record for record in records if record and record[1])


def keys(declared: Iterable[Key]) -> Iterator[str]:
    for key in declared:
        has_default = key.default not in (None, [], {})
        default = key.unset or (f"`{json.dumps(key.default)}`" if has_default else "")
        yield from items([(key.name, key.meaning + (f" Default: {default}." if default else ""))])


def command_page() -> Iterator[str]:
    root = click.Context(schedd, info_name="schedd")
    yield f".SH SYNOPSIS\n.B schedd\n{roff(' '.join(schedd.collect_usage_pieces(root)))}"
    yield ".SH DESCRIPTION"
    yield from paragraphs(schedd.help or "")
    yield ".SH OPTIONS"
    yield from options(schedd, root)
    yield ".SH COMMANDS"
    for name in schedd.list_commands(root):
        command = schedd.get_command(root, name)
        assert command
        context = click.Context(command, root, name)
        yield f".SS {roff(' '.join(['schedd', name, *command.collect_usage_pieces(context)]))}"
        yield from paragraphs(command.help or "")
        yield from options(command, context)
        if command.epilog:
            yield from paragraphs(command.epilog)
    yield ".SH EXIT STATUS"
    yield from paragraphs("0 for success, 1 for a failure or a fault found, 2 for wrong usage.")
    yield ".SH FILES"
    yield from items(FILES.items())


def job_page() -> Iterator[str]:
    yield ".SH DESCRIPTION"
    yield from paragraphs(
        "A job is a TOML file, `/etc/schedd/jobs.d/NAME.toml`, which takes effect when it is "
        "saved. `schedd check` validates it, `schedd next NAME` shows when it will run, and "
        "`schedd run-once NAME` tries it. The forms of a schedule are described under "
        f"/usr/share/doc/schedd/docs/.\n\n\b\n{EXAMPLE_JOB}"
    )
    for topic, declared in groupby(FILE_KEYS.values(), lambda key: key.topic):
        yield f".SH {topic.upper()}"
        yield from keys(declared)
    yield ".SH A FILE OF STEPS"
    yield from paragraphs(
        "In place of a command, a file may have steps. Each is a job, named as in `etl:dump`, and "
        f"follows the one above it unless it has `after`.\n\n\b\n{EXAMPLE_STEPS}"
    )
    for names, at_top, in_step in places():
        yield from paragraphs(
            f"{names[0].upper()}{names[1:]}: at the top {at_top}; in a step {in_step}."
        )


def settings_page() -> Iterator[str]:
    yield ".SH DESCRIPTION"
    yield from paragraphs("`/etc/schedd/schedd.toml` is optional, and takes effect when saved.")
    for title, record in (("KEYS", Settings), ("A CHANNEL", Channel), ("THE CLUSTER", Cluster)):
        yield f".SH {title}"
        yield from keys(record.KEYS.values())


PAGES = {
    ("schedd", 1): ("run jobs on schedules and on demand", command_page),
    ("schedd-job", 5): ("the file that defines a job for schedd", job_page),
    ("schedd.toml", 5): ("settings of the schedd job scheduler", settings_page),
}


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def main(share: Path, date: str) -> None:
    for (name, section), (summary, body) in PAGES.items():
        others = ", ".join(f"`{other}`({number})" for other, number in PAGES if other != name)
        lines = [
            f'.TH {name.upper()} {section} {date} "schedd {__version__}"\n.nh\n.ad l',
            f".SH NAME\n{name} \\- {summary}",
            *body(),
            f".SH SEE ALSO\n{roff(others)}\n",
        ]
        page = gzip.compress("\n".join(lines).encode(), mtime=0)
        write(share / f"man/man{section}/{name}.{section}.gz", page)
    for shell, path in COMPLETIONS.items():
        completion = get_completion_class(shell)
        assert completion
        write(share / path, completion(schedd, {}, "schedd", "_SCHEDD_COMPLETE").source().encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
