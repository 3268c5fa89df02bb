"""Who is at the other end of a connection, and their rights, found without holding up the loop."""

import time
from collections.abc import Collection, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from schedd.config.job import Job
from schedd.control import rights
from schedd.control.access import Access, Role
from schedd.control.rights import Rights
from schedd.daemon.catalog import Catalog
from schedd.daemon.helper_calls import HelperCalls
from schedd.daemon.loop import NEVER, Loop
from schedd.engine.api import Engine
from schedd.errors import InvalidRequest, Unavailable
from schedd.launch.accounts import uid_of
from schedd.launch.resolver import DIRECTORY_LANE
from schedd.system import identity, local_accounts
from schedd.system.helpers import LIMIT, Call
from schedd.system.identity import Identity

if TYPE_CHECKING:
    from schedd.daemon.server import Peer

_CACHE_SECONDS = 5.0
# An application that only enqueues must not wait for a directory server that it has no need of.
_ENQUEUER_PATIENCE = 0.25
_LANE = "groups"  # not that of the jobs' lookups, which callers could then crowd out

_Key = tuple[int, tuple[int, ...]]


@dataclass(slots=True)
class _Operated:
    """The jobs that list one of `names` in `operators` as they stand, and their steps."""

    jobs: Mapping[str, Job]
    names: frozenset[str]

    def __contains__(self, name: object) -> bool:
        job = self.jobs.get(str(name))
        head = self.jobs.get(job.step_of) if job and job.step_of else job
        return head is not None and not self.names.isdisjoint(head.operators)


class _OnBehalf:
    """An owner's connection, with another user as the caller of one request."""

    def __init__(self, peer: "Peer", uid: int, *gids: int) -> None:
        vars(self).update(_peer=peer, uid=uid, gids=gids, is_owner=False, is_enqueuer=False)
        vars(self).update(identity=Identity(uid, peer.by, frozenset()), rights=Rights(peer.by, ()))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._peer, name)

    def __setattr__(self, name: str, value: object) -> None:
        (vars(self) if name in vars(self) else vars(self._peer))[name] = value


def on_behalf(peer: "Peer", ids: object) -> "Peer":
    """`ids` are a uid and its gids, as the dashboard sends them for someone who is logged in."""
    if not (ids and isinstance(ids, list) and all(type(it) is int and it >= 0 for it in ids)):
        raise InvalidRequest('"ids" must be a uid, and then any gids.')
    return cast("Peer", _OnBehalf(peer, *ids))


class _Enqueuers:
    """The ids of the names in `enqueue_users`. A helper asks for those that /etc/passwd lacks."""

    def __init__(self, loop: Loop, helpers: HelperCalls) -> None:
        self._loop, self._helpers = loop, helpers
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
            self._helpers.submit(call, LIMIT, partial(self._note, user))
        return TimeoutError("the lookup is under way")

    def _note(self, user: str, uid: int | None, error: Exception | None) -> None:
        self._asked.remove(user)
        self._answers[user] = time.monotonic() + _CACHE_SECONDS, error or uid
        self._loop.wake_by(0)


class Callers:
    def __init__(self, loop: Loop, helpers: HelperCalls, catalog: Catalog, engine: Engine) -> None:
        self._loop, self._helpers, self._enqueuers = loop, helpers, _Enqueuers(loop, helpers)
        self._catalog, self._engine = catalog, engine
        self._known: dict[_Key, tuple[float, Identity]] = {}  # until when
        self._asked_at: dict[_Key, float] = {}

    @property
    def are_named(self) -> bool:
        """Whether any readers, admins or operators are."""
        settings = self._engine.settings
        return bool(settings.read_groups or settings.admin_groups or self._catalog.operators)

    def may_be_enqueuer(self, uid: int) -> bool:
        """Whether the user may be among the `enqueue_users` of any job. It waits for no lookup."""
        return self._enqueuers.may_include(self._named(), uid)

    def may_enqueue(self, uid: int, job: str) -> Generator[float, None, bool]:
        """Whether the user is among the job's `enqueue_users`, once their ids are known."""
        return self._enqueuers.includes(self._catalog.enqueuers.get(job, []), uid)

    def _named(self) -> set[str]:
        return set().union(*self._catalog.enqueuers.values())

    def identify(self, peer: "Peer", access: Access) -> Generator[float, None, None]:
        """Bring the peer's identity and rights up to date, for a request that needs `access`."""
        peer.is_enqueuer = peer.is_enqueuer or self.may_be_enqueuer(peer.uid)
        if self.are_named:
            peer.identity = yield from self._look_up(peer, access)
        peer.rights = self._rights(peer, peer.identity)

    def _rights(self, peer: "Peer", user: Identity) -> Rights:
        catalog = self._catalog
        return rights.of_user(
            user,
            self._engine.settings,
            _Operated(catalog.loader.jobs, user.names),
            is_operator=not catalog.operators.keys().isdisjoint(user.names),
            is_enqueuer=peer.is_enqueuer,
        )

    def _look_up(self, peer: "Peer", access: Access) -> Generator[float, None, Identity]:
        key = peer.uid, peer.gids
        until, known = self._known.get(key, (0.0, peer.identity))
        if time.monotonic() < until:
            return known
        local = identity.look_up_locally(*key)
        if Role.ADMIN in self._rights(peer, local).roles:  # no other group could add to that
            return local
        if key not in self._asked_at:
            self._asked_at[key] = time.monotonic()
            call = Call(identity.look_up, key, f"the lookup of uid {peer.uid}", _LANE)
            self._helpers.submit(call, LIMIT, partial(self._note, key))
        deadline = NEVER
        if access.admits(Role.ENQUEUER) and self._enqueuers.surely_include(self._named(), peer.uid):
            deadline = self._asked_at[key] + _ENQUEUER_PATIENCE
        while key in self._asked_at:
            if time.monotonic() >= deadline:
                return local._replace(is_whole=False)
            yield deadline
        return self._known.get(key, (0.0, local))[1]

    def _note(self, key: _Key, found: Identity | None, _: Exception | None) -> None:
        now = time.monotonic()
        del self._asked_at[key]
        self._known = {other: it for other, it in self._known.items() if it[0] > now}
        user = found or identity.look_up_locally(*key)._replace(is_whole=False)
        self._known[key] = now + _CACHE_SECONDS, user
        self._loop.wake_by(0)
