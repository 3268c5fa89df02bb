"""Why a server could not be reached, in our own words: a library's would quote the address."""

import re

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


def cause_in(report: str) -> str:
    for pattern, cause in _CAUSES.items():
        if match := re.search(pattern, report, re.IGNORECASE):
            return cause.format(*match.groups())
    return "the service did not take the message"
