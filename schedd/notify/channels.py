"""Sending a message to a channel. Every failure is a ScheddError that is safe to log."""

import os
import shutil
import signal
import subprocess
from collections.abc import Collection, Mapping

from schedd.config.job import DEFAULT_PATH
from schedd.config.problems import without_urls
from schedd.config.settings import Channel, Settings
from schedd.errors import ScheddError
from schedd.launch.accounts import look_up
from schedd.launch.variables import read_secret
from schedd.notify.causes import Refused
from schedd.notify.message import Message
from schedd.system import kernel
from schedd.text import duration, printable, suggestion

PROGRAM_SECONDS = 20.0

_MAIL_REFUSALS = (os.EX_DATAERR, os.EX_NOUSER, os.EX_NOHOST)

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_NETWORK_VARIABLES = (
    *_PROXIES,
    *map(str.upper, _PROXIES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
)


def network_variables() -> dict[str, str]:
    """Those of this process's variables that say how to reach the outside."""
    return {name: os.environ[name] for name in _NETWORK_VARIABLES if name in os.environ}


def find_channel(settings: Settings, name: str) -> Channel:
    if name.startswith("mail:"):
        return Channel({"mail": name.removeprefix("mail:")})
    channels = settings.channels
    if name not in channels:
        hint = suggestion(name, channels)
        raise ScheddError(f'[channels] in schedd.toml has no "{without_urls(name)}".{hint}')
    return channels[name]


def find_sendmail() -> str | None:
    folders = [*os.get_exec_path(), "/usr/sbin", "/usr/lib"]
    return shutil.which("sendmail", path=":".join(filter(os.path.isabs, folders)))


def send(channel: Channel, message: Message) -> None:
    if channel.mail:
        _mail(channel.mail, message)
    elif channel.command:
        _command(channel.command, message)
    else:
        from schedd.notify import services

        services.send(channel.url or _read_url(channel.url_file or ""), message)


def _read_url(path: str) -> str:
    try:
        return read_secret(path, look_up(None, None)).strip()
    except ScheddError as error:  # someone will put the URL itself in place of the path
        raise ScheddError(str(error).replace(f"secret {path}", "url_file")) from None


def _mail(address: str, message: Message) -> None:
    from email.message import EmailMessage
    from email.policy import default

    if (sendmail := find_sendmail()) is None:
        raise ScheddError("there is no sendmail. Install a mail server, or use a mailto:// URL.")
    mail = EmailMessage(default.clone(max_line_length=998))
    mail["From"] = f"schedd <{look_up(None, None).name}>"
    mail["To"] = address
    mail["Subject"] = message.subject
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(message.body())
    # Without -t no header names a recipient, and with -i a lone dot does not end the message.
    _run("sendmail", [sendmail, "-i", address], mail.as_bytes(), {}, _MAIL_REFUSALS)


def _command(command: str | list[str], message: Message) -> None:
    names = ("event", "job", "host", "time", "reason", "run_id", "slot", "attempt", "exit_code")
    facts = {name: getattr(message, name) for name in (*names, "duration", "subject", "approve")}
    variables = {
        f"SCHEDD_{name.upper()}": "" if value is None else printable(str(value))
        for name, value in facts.items()
    }
    variables["SCHEDD_JOBS"] = printable(" ".join(message.names))
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    _run("the command", argv, f"{message.subject}\n\n{message.body()}".encode(), variables)


def _run(
    what: str,
    argv: list[str],
    text: bytes,
    variables: Mapping[str, str],
    refusals: Collection[int] = (),
) -> None:
    account = look_up(None, None)
    env = {"PATH": DEFAULT_PATH, "LANG": "C.UTF-8", "HOME": account.home}
    env |= {"USER": account.name, "LOGNAME": account.name, **network_variables(), **variables}
    # Not pipes, which a child in the background would hold; nor files, as the disk may be full.
    with (
        open(kernel.memfd_create(b"message"), "w+b") as stdin,
        open(kernel.memfd_create(b"complaints"), "w+b") as stderr,
    ):
        stdin.write(text)
        stdin.seek(0)
        try:
            process = subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                env=env,
                cwd="/",
                process_group=0,
            )
        except OSError as error:
            raise ScheddError(f"cannot start {what}: {error.strerror}") from None
        try:
            status = process.wait(PROGRAM_SECONDS)
        except subprocess.TimeoutExpired:
            raise ScheddError(f"{what} did not end in {duration(PROGRAM_SECONDS)}") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if status:
            stderr.seek(0)
            said = without_urls(" ".join(stderr.read(4096).decode(errors="replace").split()))
            how = f"exit status {status}" if status > 0 else f"signal {-status}"
            raise (Refused if status in refusals else ScheddError)(
                f"{what} ended with {how}" + f": {printable(said)[:300]}" * bool(said)
            )
