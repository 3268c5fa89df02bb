"""Chat, push, SMTP and webhooks, through Apprise."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from schedd.errors import ScheddError
from schedd.notify.causes import cause_in
from schedd.notify.message import Message

_TYPES = {"failure": "failure", "overdue": "warning", "recovery": "success", "success": "success"}


def send(url: str, message: Message) -> None:
    try:
        import apprise
    except ImportError:
        raise ScheddError(
            'a channel with a URL needs Apprise: pip install "schedd[notify]"'
        ) from None
    with _overheard() as report:
        services = apprise.Apprise()
        if not services.add(url) or not len(services):
            raise ScheddError("Apprise does not accept the URL. Check its scheme and its parts.")
        # Past its limit a service refuses a message, or drops the end, which is what matters.
        room = min(service.body_maxlen for service in services) - len(message.subject) - 2
        is_sent = services.notify(
            message.body(room),
            message.subject,
            notify_type=_TYPES.get(message.event, "info"),
            body_format="text",
        )
    if not is_sent:
        raise ScheddError(cause_in(report.getvalue()))


@contextmanager
def _overheard() -> Iterator[io.StringIO]:
    """Apprise tells why it failed only to its logger, and the libraries under it to stderr."""
    report = io.StringIO()
    logger, handler = logging.getLogger("apprise"), logging.StreamHandler(report)
    # Its other debugging lines hold the message, whose words might be taken for the cause.
    handler.addFilter(
        lambda record: record.levelno >= logging.WARNING or "Exception" in str(record.msg)[:30]
    )
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        with redirect_stderr(report):
            yield report
    finally:
        logger.removeHandler(handler)
