"""Unit files for one installation, made from those that the Debian package ships."""

import hashlib
import os
import re
from pathlib import Path

from schedd.errors import ScheddError
from schedd.system import files

TEMPLATES = Path(__file__).with_name("units")
_PACKAGED_COMMAND = "/usr/bin/schedd"


def render(template: Path, command: list[str], environment: dict[str, str]) -> str:
    if re.search(r"""["'\\\x00-\x1f\x7f\ud800-\udfff]""", command[0]):
        raise ScheddError(
            f"systemd cannot start {command[0]}: the path has a quote, a backslash or an "
            "unprintable character. Install schedd in another folder."
        )
    lines = "".join(f"Environment={_quote(f'{k}={v}')}\n" for k, v in environment.items())
    text = template.read_text(encoding="utf-8").replace("[Service]\n", f"[Service]\n{lines}")
    if command != [_PACKAGED_COMMAND]:  # only the package has man pages
        text = re.sub(r"Documentation=man:.*\n", "", text)
    return text.replace(f"={_PACKAGED_COMMAND} ", f"={' '.join(map(_quote, command))} ")


def _quote(word: str) -> str:
    if re.fullmatch(r"[\w/.=-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'["\\\x00-\x1f]', lambda match: f"\\x{ord(match[0]):02x}", word)
    return '"' + escaped.replace("%", "%%") + '"'


def _stamped(body: bytes) -> bytes:
    digest = hashlib.sha256(body).hexdigest()[:12]
    stamp = f"# Written by `schedd install` ({digest}). Make changes with `systemctl edit`.\n"
    return stamp.encode() + body


def is_ours(path: Path) -> bool:
    """Whether the file is just as `write` left it, so that nothing is lost with it."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    return content == _stamped(content.partition(b"\n")[2])


def write(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(_stamped(os.fsencode(text)))
    files.sync(draft)  # or a power cut could leave an empty unit, which systemd takes as masked
    draft.replace(path)
    files.sync(path.parent)
