"""A service's command lines, as a job's `command`: a list where that will do, or else a script."""

import re
import shlex
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from schedd.config.job import DEFAULT_PATH
from schedd.errors import ScheddError
from schedd.launch.systemd_envfile import NAME
from schedd.systemd import syntax
from schedd.systemd.syntax import Unmatched
from schedd.systemd.units import Unit

Command = str | list[str]

_PREFIXES = "-@:+!|"
_REFERENCE = re.compile(r"\$(\$|\{[^}:]*\})")
_SYSTEMDS_OWN = ("INVOCATION_ID", "JOURNAL_STREAM", "MAINPID", "SYSTEMD_EXEC_PID", "TRIGGER_UNIT")
# The statuses of sysexits.h, from 64, and those of init scripts, from 0.
_STATUSES = {
    name: status
    for first, names in (
        (0, "SUCCESS FAILURE INVALIDARGUMENT NOTIMPLEMENTED NOPERMISSION NOTINSTALLED"),
        (6, "NOTCONFIGURED NOTRUNNING"),
        (64, "USAGE DATAERR NOINPUT NOUSER NOHOST UNAVAILABLE SOFTWARE OSERR OSFILE CANTCREAT"),
        (74, "IOERR TEMPFAIL PROTOCOL NOPERM CONFIG"),
    )
    for status, name in enumerate(names.split(), first)
}
# A shell's own splitting would keep the quotes in a value such as: --name "a b"
_WORDS_FUNCTION = r"""words() {  # splits a value as systemd does, and quotes the words for eval
  rest=$1 open=
  while [ "$rest" ]; do
    c=${rest%"${rest#?}"}; rest=${rest#?}
    case $open$c in
      [[:space:]]) printf ' '; continue ;;
      \" | \') open=$c; printf "''"; continue ;;
      \"\" | \'\') open=; continue ;;
      *\\) c=${rest%"${rest#?}"}; rest=${rest#?} ;;
    esac
    case $c in \') printf '"%s"' "$c" ;; *) printf "'%s'" "$c" ;; esac
  done
}"""
# To systemd 255 is no answer, and fails the service. To `only_if`, 126 is such a status.
_ANSWER_FUNCTION = """answer() {
  [ "$1" = 255 ] || exit "$1"
  echo 'ExecCondition= ended with status 255' >&2; exit 126
}"""
# The service's processes are not the run's, so a cancel or a timeout has to be passed on.
_STARTER_SCRIPT = """\
unit={unit}
began=$(date +%s.%6N)
trap 'trap "" TERM INT; systemctl stop -- "$unit"' TERM INT HUP
systemctl start {wait}-- "$unit" &
wait $!
status=$?
journalctl --sync
journalctl --quiet --all --output=cat --unit="$unit" --since="@$began"
[ $status = 0 ] && exit
code=$(systemctl show --value --property=ExecMainStatus -- "$unit")
exit $((code ? code : status))
"""


class Line(NamedTuple):
    """One command of a setting such as ExecStart=."""

    key: str
    prefixes: str  # "-" ignores a failure, and ":" leaves variables unexpanded
    argv: list[str]

    @property
    def is_plain(self) -> bool:
        """Whether it needs no shell, since it has no variable and its status counts."""
        has_variable = ":" not in self.prefixes and any(map(_has_variable, self.argv[1:]))
        return "-" not in self.prefixes and not has_variable

    @property
    def plain_argv(self) -> list[str]:
        if ":" in self.prefixes:
            return self.argv
        return [self.argv[0], *(word.replace("$$", "$") for word in self.argv[1:])]


def lines(service: Unit, key: str) -> list[Line]:
    """Read the commands of a key. Raises ScheddError for one that systemd would refuse too."""
    found = []
    for setting in service.take(key):
        try:
            groups = _split(setting.value)
        except UnicodeError:
            raise Unmatched(f"{key}= with bytes that are not UTF-8") from None
        except ValueError as error:
            raise ScheddError(f"{setting.where}: {error}") from None
        for first, *arguments in groups:
            bare = first.lstrip(_PREFIXES)
            with service.reading(setting):
                program, *arguments = map(service.expand, (bare, *arguments))
            if not program.startswith("/") and ("/" in program or not program):
                raise ScheddError(f"{setting.where}: the program needs a full path")
            # systemd does not look in the service's PATH, and runs no builtin of a shell.
            program = shutil.which(program, path=DEFAULT_PATH) or program
            found.append(Line(key, first.removesuffix(bare), [program, *arguments]))
    return found


def _split(value: str) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for word in syntax.typed_words(value):
        if word == ";":
            groups.append([])
        else:
            groups[-1].append(";" if word == r"\;" else syntax.unquote(word, is_strict=False))
    return [group for group in groups if group]


def statuses(service: Unit, key: str) -> list[int]:
    words = service.words(key)
    if unknown := [it for it in words if not it.isdecimal() and it not in _STATUSES]:
        raise Unmatched(f"{key}={' '.join(unknown)}")
    return [int(word) if word.isdecimal() else _STATUSES[word] for word in words]


def command(found: list[Line], fixed: Mapping[str, str] | None, good: list[int]) -> Command:
    """Run the lines in turn until one fails.

    `fixed` has the variables unless a file may change them, and `good` the statuses besides 0 at
    which to go on.
    """
    has_condition = any(line.key == "ExecCondition" for line in found)
    if len(found) == 1 and found[0].is_plain and not good and not has_condition:
        return found[0].plain_argv
    texts = []
    for line in found:
        ending = " || answer $?" if line.key == "ExecCondition" else ""
        ending = " || allow $?" if good and line.key.startswith("Exec") else ending
        ending = " || true" if "-" in line.prefixes else ending
        is_last = line is found[-1] and not ending
        texts.append(_shell_line(line, fixed, "exec " if is_last else "") + ending)
    head = ["set -ef", *[_ANSWER_FUNCTION] * has_condition]
    if good:
        allowed, end = "|".join(map(str, good)), "answer" if has_condition else "exit"
        head.append(f'allow() {{ case $1 in {allowed}) ;; *) {end} "$1" ;; esac; }}')
    if any(text.startswith("eval ") for text in texts):
        head.append(_WORDS_FUNCTION)
    return "\n".join([*head, *texts, ""])


def starting(unit: str, *, must_wait: bool) -> str:
    """A script that starts the unit, copies its output, and ends as it did."""
    return _STARTER_SCRIPT.format(unit=shlex.quote(unit), wait="--wait " * must_wait)


def _has_variable(word: str) -> bool:
    return _split_variable(word) is not None or any(it != "$" for it in _REFERENCE.findall(word))


def _split_variable(word: str) -> str | None:
    """The name in a word such as $OPTIONS, whose value systemd splits into words."""
    return word[1:] if word.startswith("$") and not word.startswith(("${", "$$")) else None


def _shell_line(line: Line, fixed: Mapping[str, str] | None, opening: str) -> str:
    if line.is_plain or ":" in line.prefixes:
        return opening + shlex.join(line.plain_argv)
    words, to_split = [opening + shlex.quote(line.argv[0])], set()
    for word in line.argv[1:]:
        if (name := _split_variable(word)) is None:
            words.append(_shell_word(line, word))
        elif _is_variable(line, name):
            if fixed is None or re.search(r"""["'\\]""", fixed.get(name, "")):
                to_split.add(len(words))
            words.append(f"${name}")
    if not to_split:
        return " ".join(words)
    # In double quotes, since single ones would be unreadable around words that have their own.
    quoted = (
        f'$(words "{word}")' if index in to_split else re.sub(r'[\\"$`]', r"\\\g<0>", word)
        for index, word in enumerate(words)
    )
    return f'eval "{" ".join(quoted)}"'


def _shell_word(line: Line, word: str) -> str:
    text = literal = ""
    for index, piece in enumerate(_REFERENCE.split(word)):
        if index % 2 == 0 or piece == "$":
            literal += piece
        elif _is_variable(line, piece[1:-1]):
            text += (literal and shlex.quote(literal)) + f'"${piece}"'
            literal = ""
    return text + shlex.quote(literal) if literal or not text else text


def _is_variable(line: Line, name: str) -> bool:
    """Whether it is a valid name. systemd takes any other for a variable that is not set."""
    if name in _SYSTEMDS_OWN:
        raise Unmatched(f"${name} in {line.key}=")
    return bool(NAME.fullmatch(name))
