"""The line of a failed attempt's output that is most likely to say what went wrong."""

import re
from collections.abc import Iterable

from schedd.runner.masking import Secrets

_LONGEST = 300
_TERMINAL_CODE = re.compile(rb"\x1b(\[[0-?]*[ -/]*[@-~]|\([A-Z])")
# A line with no letter or digit, a frame of a Java or Node stack, and what Node ends with.
_DECORATION = re.compile(
    r"[\W_]*|[\W_]*-{3,} \d+ -{3,}|\s+(at .*[\d)]|\.\.\. \d+ more)|Node\.js v[\d.]+", re.DOTALL
)


def last_telling_line(ends: Iterable[bytes], secrets: Secrets) -> str | None:
    """`ends` are the last bytes of each stream, with the one to prefer first."""
    for end in ends:
        for line in reversed(_TERMINAL_CODE.sub(b"", end).splitlines()):
            if not _DECORATION.fullmatch(line.decode(errors="ignore")[:_LONGEST].rstrip()):
                return secrets.reason(line)[:_LONGEST]  # a colour code may have split a secret
    return None
