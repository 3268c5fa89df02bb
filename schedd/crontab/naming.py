"""A job's name, from the program that its command is about."""

import re
from collections import Counter
from collections.abc import Iterable

# What comes before the real work, in a command of its own.
_PREAMBLE = re.compile(r"cd|test|\[\[?|command|which|sleep|source|\.|export|set|umask|if|fi|exit")
# What runs another program.
_WRAPPER = re.compile(
    r"sudo|env|exec|nice|ionice|nohup|timeout|flock|chronic|cronic|run-one|run-parts|then|do"
    r"|(ba|da|z)?sh|(python|php|perl|ruby|node)[\d.]*"
)
# A wrapper's options, their values, and variables, which may be passwords.
_NO_PROGRAM = re.compile(r"-.*|[\d.]+[smhd]?|.*\.(lock|lck|pid)|/(var/)?(run|lock)/.*")
_ASSIGNMENT = re.compile(r"""(?<!\S)[\w-]+=(?:"[^"]*"|'[^']*'|[^\s;&|])*""")
_REDIRECTION = re.compile(r"[<>]+&?\s*\S+")


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._tried: Counter[str] = Counter()

    def new(self, command: str) -> str:
        name = stem = _stem(command)
        while name in self._taken:
            self._tried[stem] += 1
            name = f"{stem}-{self._tried[stem] + 1}"
        self._taken.add(name)
        return name


def _stem(command: str) -> str:
    command = _REDIRECTION.sub(" ", _ASSIGNMENT.sub(" ", command[:1000]))
    fallback = ""
    for part in re.split(r"[;&|]", command):
        words = re.findall(r"""[^\s"'`(){}]+""", re.sub(r"\s-u\s+\S+", " ", part))
        for word in words:
            program = word.rstrip("/").rpartition("/")[2]
            if _NO_PROGRAM.fullmatch(word):
                continue
            name = re.sub(r"\.(sh|bash|py|php|pl|rb|js)$", "", program.lower())
            name = "-".join(re.findall(r"\w+", name))[:40].strip("-")
            fallback = fallback or name
            if _PREAMBLE.fullmatch(program):
                break
            if name and not _WRAPPER.fullmatch(program):
                return name
    return fallback or "job"
