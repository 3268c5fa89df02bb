"""Asking the system's own shell whether it can parse a command or a script."""

import os
import re
import subprocess
from functools import lru_cache

from schedd.launch.accounts import Account
from schedd.launch.inspection import content_of
from schedd.runner.command import SYSTEM_SHELL

_LARGEST_SCRIPT = 256 * 1024
# Most commands are words, redirections and pipes, and need no process to tell that they parse.
_WORD = r"""(?:[\w./:=,@%+*?~$-]|'[^']*'|"[^"`\\({]*")++"""
_SIMPLE = rf"(?: *+(?:>>|[<>]|>&(?=\d\b))? *+{_WORD})++"
_PLAIN = re.compile(rf"{_SIMPLE}(?: *+(?:&&|\|\||[;|]){_SIMPLE})*+\s*")
# Only options that read no start-up file, and that cannot turn `-n` off.
_SET_OPTIONS = re.compile(r"(-[aefuvxCE]+ |-[aefuvxCE]*o (?!interactive)[a-z]+ )+")
_KEYWORD = re.compile(
    r"(^|[;&|]) *(if|then|elif|else|fi|for|while|until|do|done|case|in|esac|function|select)\b"
)


@lru_cache(maxsize=1024)
def syntax_error(shell: str, script: str) -> str | None:
    """Return the shell's complaint. Nothing is run, and any other program is not asked."""
    is_plain = _PLAIN.fullmatch(script) and not _KEYWORD.search(script)
    # Options and aliases change the grammar, but only when the script runs.
    if is_plain or not SYSTEM_SHELL.fullmatch(shell) or re.search(r"\b(shopt|alias)\b", script):
        return None
    return _ask_shell(shell, (), script)


def file_problem(shell: str, path: str, account: Account) -> str | None:
    """Why the shell cannot read a script to its end. This may hang with the path."""
    content = content_of(path, account, _LARGEST_SCRIPT) or b""
    if re.match(rb"[^\n]*\r\n", content):
        return f"{path} has Windows line ends: save it with LF"
    # What follows `exit` or `exec` may be an archive, or another language.
    if len(content) == _LARGEST_SCRIPT or re.search(rb"(?m)^[^\s#]*(exit|exec)\b|\0", content):
        return None
    message = syntax_error(shell, content.decode(errors="replace"))
    return message and f"{shell} cannot read {path}: {message}"


@lru_cache(maxsize=1024)
def option_error(shell: str, options: tuple[str, ...]) -> str | None:
    """Return the shell's complaint about options such as `-o pipefail`, which dash may lack."""
    is_asked = SYSTEM_SHELL.fullmatch(shell) and _SET_OPTIONS.fullmatch(" ".join(options) + " ")
    return _ask_shell(shell, options, "") if is_asked else None


def _ask_shell(shell: str, options: tuple[str, ...], script: str) -> str | None:
    try:
        done = subprocess.run(
            [shell, "-n", *options],
            input=script.encode(),
            env={"PATH": os.defpath},
            capture_output=True,
        )
    except OSError:
        return None
    message = done.stderr.decode(errors="replace").partition("\n")[0]
    return message.removeprefix(f"{shell}: ") if done.returncode else None
