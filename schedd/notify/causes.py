"""Why a server could not be reached, in our own words: a library's would quote the address."""

import re

from schedd.errors import ScheddError

_CAUSES = {
    r"(?:error=|HTTP Error )([1-5]\d\d)\b": "the server answered with status {}",
    r"\(([45]\d\d), b?['\"]": "the mail server answered with code {}",
    r"certificate.verify.failed": "the server's certificate is not trusted",
    r"\bSSL|STARTTLS": "TLS could not be set up",
    r"ProxyError|Tunnel connection": "the proxy could not be used",
    r"connection refused": "connection refused",
    r"timed out": "the server did not answer in time",
    r"name resolution|service not known|No address assoc": "the server's name is not known",
    r"unreachable|no route": "there is no route to the server",
    r"connection (?:reset|aborted|unexpectedly)|closed connection": "the server hung up",
}

# The message itself is refused. A bad login or address is not among these: the admin can mend it.
_FINAL = r"status (400|413|415|422)$|code 55\d$"


class Refused(ScheddError):
    """The destination will never take this message, so it is not sent again."""


def error_in(report: str) -> ScheddError:
    """The error that a library's report describes."""
    for pattern, words in _CAUSES.items():
        if match := re.search(pattern, report, re.IGNORECASE):
            cause = words.format(*match.groups())
            return Refused(cause) if re.search(_FINAL, cause) else ScheddError(cause)
    return ScheddError("the service did not take the message")
