"""The text of a `systemd_env_file`, read as systemd 252 reads an EnvironmentFile.

Like systemd, this refuses nothing: a line that assigns to no valid name is passed over.
"""

import re

NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

_QUOTED = re.compile(r"""[ \t]*+(?:'([^']*+)'?|"((?:\\.|[^"\\])*+)"?)""", re.DOTALL)
_BARE = r"(?:\\.|[^\\\r\n])*+"
_ENTRY = re.compile(
    rf"[#;]{_BARE}|(?P<name>[^ \t\r\n][^=\r\n]*+)"
    rf"(?:=(?P<quoted>(?:{_QUOTED.pattern})*+)[ \t]*+(?P<bare>{_BARE}))?",
    re.DOTALL,
)
_BARE_ESCAPE = re.compile(r"\\[\r\n]|\\(.)|(?<![ \t])[ \t]++\Z", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r"""\\\n|\\(["\\`$])""")


def parse(text: str) -> dict[str, str]:
    variables = {}
    for entry in _ENTRY.finditer(text):
        if entry["bare"] is not None and NAME.fullmatch(name := entry["name"].rstrip(" \t")):
            parts = _QUOTED.findall(entry["quoted"])
            quoted = "".join(single + _QUOTED_ESCAPE.sub(r"\1", double) for single, double in parts)
            variables[name] = quoted + _BARE_ESCAPE.sub(r"\1", entry["bare"])
    return variables
