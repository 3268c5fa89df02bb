"""Chat, push, SMTP and webhooks, through Apprise."""

import io
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from schedd.errors import ScheddError
from schedd.notify import markup
from schedd.notify.causes import Refused, error_in
from schedd.notify.limit import time_limit
from schedd.notify.message import Message, start_of

SECONDS = 20.0
_TITLE_MARKUP = 10  # what Apprise puts around a title that it moves into the body
_TYPES = {
    "failure": "failure",
    "overdue": "warning",
    "approval": "warning",
    "slow": "warning",
    "held": "warning",
    "silent": "warning",
    "recovery": "success",
    "success": "success",
}


def send(url: str, message: Message) -> None:
    try:
        import apprise
    except ImportError:
        raise ScheddError(
            'a channel with a URL needs Apprise: pip install "schedd[notify]"'
        ) from None
    with _captured_log():
        services = apprise.Apprise()
        if not services.add(url) or not len(services):
            raise ScheddError("Apprise does not accept the URL. Check its scheme and its parts.")
    errors = []
    for service in services:  # there may be several, with commas between
        try:
            with time_limit(SECONDS):
                _send_to(service, message)
        except ScheddError as error:
            errors.append(error)
    if errors:
        raise next((error for error in errors if not isinstance(error, Refused)), errors[0])


def _send_to(service: Any, message: Message) -> None:
    import apprise

    title, body, body_format = _compose(service, message)
    kind = _TYPES.get(message.event, "info")
    with _captured_log() as report:
        if apprise.Apprise(service).notify(body, title, notify_type=kind, body_format=body_format):
            return
    error = error_in(report.getvalue())
    if not (message.output and str(error).endswith("status 413")):
        raise error
    # The server, or a proxy before it, has a lower limit than is usual.
    _send_to(service, message._replace(output=""))


def _compose(service: Any, message: Message) -> tuple[str, str, str]:
    """A title and a body that the service shows as text and has space for, and their format."""
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    name = type(service).__name__.removeprefix("Notify")
    is_fenced = markup.is_fenced(name)
    wanted = service.resolve_format(NotifyFormat.MARKDOWN if is_fenced else NotifyFormat.TEXT)
    # Apprise escapes text for a service that wants another format, and would spoil a code block.
    given = wanted if is_fenced else NotifyFormat.TEXT
    title = markup.inert(message.subject, name)
    if service.title_maxlen > 0:
        title = start_of(title, lambda text: len(text.encode()) <= service.title_maxlen)

    def escaped(body: str) -> str:
        body = markup.inert(body, name)
        return markup.code_block(body) if is_fenced else body

    def fits(body: str) -> bool:
        # Services count characters, bytes or the JSON around them. This is the most of the three.
        text = f"{title}\n\n{escaped(body)}"
        sent = convert_between(given, wanted, text)  # type: ignore[no-untyped-call]
        sent = service.dialect_convert(sent, wanted)
        size = len(json.dumps(sent, ensure_ascii=False).encode(errors="replace"))
        return bool(size + _TITLE_MARKUP <= service.body_maxlen or service.body_maxlen <= 0)

    return title, escaped(message.fitted(fits) or message.event), given


@contextmanager
def _captured_log() -> Iterator[io.StringIO]:
    """Capture Apprise's log and stderr, which are the only places where it says why it failed."""
    report = io.StringIO()
    logger, handler = logging.getLogger("apprise"), logging.StreamHandler(report)
    # Its other debugging lines hold the message, whose words might be taken for the cause.
    handler.addFilter(
        lambda record: record.levelno >= logging.WARNING or "Exception" in str(record.msg)[:30]
    )
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        with redirect_stderr(report):
            yield report
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
