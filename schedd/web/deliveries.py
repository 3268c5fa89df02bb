"""The privileged side of a webhook: checking the sender, and handing the body to the daemon."""

import base64
import hashlib
import hmac
import json
import logging
import math
import os
import sqlite3
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import unquote_plus

from schedd.config.data import check_data, encode_data
from schedd.config.names import name_problem
from schedd.config.triggers import Webhook
from schedd.control.client.actions import frozen, operations
from schedd.control.session import Session
from schedd.errors import Conflict, InvalidRequest, ScheddError
from schedd.instance import Instance
from schedd.launch.variables import read_webhook_secret
from schedd.store import definitions
from schedd.store.database import Database
from schedd.system.coroutines import finish
from schedd.text import printable
from schedd.web.channel import Refusal
from schedd.web.liveness import Liveness, is_frozen

_REFUSED = "This needs the signature or the Bearer token of a job that has a webhook."
_REFUSAL_SECONDS = 0.02  # each takes this long, whatever its cause
_PATIENCE = 5.0  # for a daemon that restarts. GitHub waits for ten seconds
_LOG_EVERY = 60.0

log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    """As the HTTP process sends it."""

    job: str
    body: str  # in base64
    signature: str
    token: str
    name: str  # which the sender repeats with the delivery, if it gives one
    media_type: str


class Deliveries:
    def __init__(self, instance: Instance, liveness: Liveness) -> None:
        self._instance, self._liveness = instance, liveness
        self._reading: dict[str, threading.Lock] = defaultdict(threading.Lock)  # by file
        self._logged: dict[str, float] = {}

    def take(self, given: dict[str, object]) -> tuple[int, object, dict[str, str]]:
        """The status, the body and the headers of the response. Raises Refusal."""
        if given.keys() != set(Delivery._fields) or {type(it) for it in given.values()} != {str}:
            raise Refusal(400, "That is no delivery.")
        delivery = Delivery(**{name: str(value) for name, value in given.items()})
        body = base64.b64decode(delivery.body)
        hook, is_signed = self._admit(delivery, body)
        if len(body) > hook.max_size:
            raise Refusal(413, f"The body is over this job's limit of {hook.max_size:,} bytes.")
        try:
            data = _data(body, delivery.media_type)
        except InvalidRequest as error:
            raise Refusal(400, f"The body cannot be a run's data: {error}") from None
        try:
            if is_frozen(self._liveness.report()):
                raise frozen(self._instance)
            with Session(self._instance, _PATIENCE) as session:
                asking = session.call(
                    operations.deliver,
                    job=delivery.job,
                    # With a name of its own, this request can be repeated after a restart.
                    name=_digest(_bytes(delivery.name) or os.urandom(16)),
                    # The signature covers no header, so a replay may come under any name.
                    body=_digest(body) if is_signed else None,
                    data=data,
                    label=f"webhook {printable(delivery.name)[:100]}".strip(),
                )
                reply = finish(asking)
        except (ScheddError, OSError) as error:
            self._note(delivery.job, str(error))
            cause = "The job" if isinstance(error, Conflict) else "The scheduler"
            raise Refusal(503, f"{cause} cannot take a delivery for now. Send it again.") from None
        if reply["outcome"] == "too_many":
            self._note(delivery.job, "there were more than its rate allows")
            wait = {"Retry-After": str(math.ceil(reply["wait"]))}
            return 429, {"error": "This job has had too many deliveries. Send it later."}, wait
        is_new = reply["outcome"] == "added"
        return 202 if is_new else 200, {"id": reply["run"], "added": is_new}, {}

    def _admit(self, delivery: Delivery, body: bytes) -> tuple[Webhook, bool]:
        """The job's webhook, and whether the body is signed. All refusals are alike."""
        refuse_at = time.monotonic() + _REFUSAL_SECONDS
        try:
            if hook := self._webhook_of(delivery.job):
                secret = self._secret(hook.secret_file).encode()
                signature = f"sha256={hmac.new(secret, body, 'sha256').hexdigest()}"
                is_signed = hmac.compare_digest(_bytes(delivery.signature), signature.encode())
                # WSGI gives a header's bytes as Latin-1.
                token = delivery.token.encode("latin-1", errors="backslashreplace")
                if is_signed or hmac.compare_digest(_digest(token), _digest(secret)):
                    return hook, is_signed
                self._note(delivery.job, "its signature or token is missing or wrong")
        except (ScheddError, OSError) as error:
            self._note(delivery.job, str(error))
        time.sleep(max(0, refuse_at - time.monotonic()))
        raise Refusal(401, _REFUSED)

    def _webhook_of(self, job: str) -> Webhook | None:
        try:
            with closing(Database(self._instance.database, writer=False)) as database:
                found = None if name_problem(job) else definitions.get(database, job)
        except (ScheddError, OSError, sqlite3.Error) as error:
            self._note("", str(error))
            return None
        if values := json.loads((found and found.keys) or "{}").get("webhook"):
            return Webhook(values)
        self._note("", f'no job "{job[:100]}" has a webhook')
        return None

    def _secret(self, path: str) -> str:
        """A file on a dead mount keeps one thread at most."""
        if not (lock := self._reading[path]).acquire(timeout=1):
            raise ScheddError(f"{path} does not answer")
        try:
            if not os.path.lexists(path):  # the path is not shown: it may be the secret itself
                raise ScheddError("its secret_file does not exist, or is out of reach")
            return read_webhook_secret(path)
        finally:
            lock.release()

    def _note(self, job: str, cause: str) -> None:
        """Outsiders choose how often this is called, so a job gets one line a minute."""
        if time.monotonic() >= self._logged.get(job, -math.inf) + _LOG_EVERY:
            self._logged[job] = time.monotonic()
            whose = f' for "{job}"' if job else ""
            log.warning("%s", printable(f"A delivery{whose} was refused: {cause}"))


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _data(body: bytes, media_type: str) -> str | None:
    """JSON as it is, also from GitHub's form; any other text as a string."""
    try:
        text = body.decode("utf-8-sig")
        if media_type == "application/x-www-form-urlencoded" and text.startswith("payload="):
            text = unquote_plus(text.removeprefix("payload="), errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequest("it is not UTF-8") from None
    if not text.strip():
        return None
    # curl gives JSON a form's type, so no type but JSON's own is believed.
    with suppress(*[] if media_type.endswith("json") else [InvalidRequest]):
        check_data(text)
        return text.strip()
    return encode_data(text)
