"""A job's name in a URL. The slashes of a sub-folder may be written as they are, or as %2F.

So /api/jobs/sales/log is the log of "sales", and /api/jobs/sales%2Flog is the job "sales/log".
"""

import re
from urllib.parse import quote
from wsgiref.types import WSGIEnvironment

from werkzeug.routing import PathConverter

from schedd.web.operations import OPERATIONS

_AFTER_A_NAME = {it.path.rpartition("/")[2] for it in OPERATIONS.values() if "{job}/" in it.path}
_ENCODED_END = re.compile(rf"%2[Ff]({'|'.join(sorted(_AFTER_A_NAME))})$")


class LastInPath(PathConverter):
    """A name with nothing after it. A closing slash says that its last part is no action."""

    regex = PathConverter.regex + "".join(f"(?<!/{word})" for word in sorted(_AFTER_A_NAME))
    part_isolating = False

    def to_python(self, value: str) -> str:
        return value.removesuffix("/")

    def to_url(self, value: str) -> str:
        return quote(value, safe="")


def rule_for(path: str) -> str:
    """Flask's form of a path that has arguments in braces."""
    path = path.replace("{job}/", "<path:job>/").replace("{job}", "<job:job>")
    return path.replace("{", "<").replace("}", ">")


def mark_end_of_name(environ: WSGIEnvironment) -> None:
    """The server has decoded the path, and so lost the difference between / and %2F."""
    path = environ.get("REQUEST_URI", "").partition("?")[0]
    if "/jobs/" in path and _ENCODED_END.search(path):
        environ["PATH_INFO"] += "/"
