"""Asking for a step's approval during `run-once`."""

import os

import click

from schedd.text import printable

REFUSED = "it was not approved"
NO_TERMINAL = "it needs approval: use a terminal, or add --approve"


def can_ask() -> bool:
    return os.isatty(0)


def ask(job: str) -> None:
    import termios

    termios.tcflush(0, termios.TCIFLUSH)  # what was typed before is no answer to this question
    click.echo(f"schedd: approve {printable(job)}? [y/N] ", err=True, nl=False)


def read_answer() -> bool:
    try:
        return os.read(0, 4096).strip().lower() in (b"y", b"yes")
    except OSError:  # the terminal has gone
        return False
