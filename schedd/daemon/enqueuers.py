"""Which ids the names in `enqueue_users` stand for, found without holding up the loop."""

import time
from collections.abc import Collection, Generator
from functools import partial

from schedd.daemon.helping import Helping
from schedd.daemon.loop import NEVER, Loop
from schedd.errors import Unavailable
from schedd.launch.accounts import uid_of
from schedd.launch.surroundings import DIRECTORY_LANE
from schedd.system import local_accounts
from schedd.system.helpers import LIMIT, Call

MEMORY_SECONDS = 5.0


class Enqueuers:
    """Names in /etc/passwd are read at once. A helper asks for the others."""

    def __init__(self, loop: Loop, helping: Helping) -> None:
        self._loop, self._helping = loop, helping
        self._answers: dict[str, tuple[float, int | Exception | None]] = {}  # until when, and what
        self._asked: set[str] = set()

    def may_include(self, users: Collection[str], uid: int) -> bool:
        """False only if it is known that none of `users` has this id."""
        return any(isinstance(it, Exception) or it == uid for it in map(self._uid, users))

    def surely_include(self, users: Collection[str], uid: int) -> bool:
        return uid in map(self._uid, users)

    def includes(self, users: Collection[str], uid: int) -> Generator[float, None, bool]:
        """Wait until it is known. Raises Unavailable if a lookup that matters does not answer."""
        while uid not in (answers := [self._uid(user) for user in users]):
            if self._asked.isdisjoint(users):
                for answer in answers:
                    if isinstance(answer, Exception):
                        raise Unavailable(f"enqueue_users cannot be checked: {answer}")
                return False
            yield NEVER
        return True

    def _uid(self, user: str) -> int | Exception | None:
        """The id, None if there is no such user, or the reason why neither is known."""
        if user.isdecimal():
            return int(user)
        if local := local_accounts.user(user):
            return local.uid
        until, answer = self._answers.get(user, (0.0, None))
        if time.monotonic() < until:
            return answer
        if user not in self._asked:
            self._asked.add(user)
            call = Call(uid_of, (user,), f'the lookup of user "{user}"', DIRECTORY_LANE)
            self._helping.submit(call, LIMIT, partial(self._note, user))
        return TimeoutError("the lookup is under way")

    def _note(self, user: str, uid: int | None, error: Exception | None) -> None:
        self._asked.remove(user)
        self._answers[user] = time.monotonic() + MEMORY_SECONDS, error or uid
        self._loop.wake_by(0)
