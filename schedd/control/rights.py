"""What one user may do, and the error for what they may not."""

from collections.abc import Collection, Container, Iterable
from typing import TYPE_CHECKING, NamedTuple

from schedd.control.access import Access, Role
from schedd.errors import PermissionDenied
from schedd.text import printable

if TYPE_CHECKING:
    from schedd.config.settings import Settings
    from schedd.system.identity import Identity

_OWNER = frozenset({Role.OWNER})


class Rights(NamedTuple):
    user: str
    roles: Collection[Role]
    jobs: Container[str] = ()  # that they operate, and the steps of those
    is_sure: bool = True  # False if their groups could not be looked up

    @property
    def controls_all(self) -> bool:
        return Role.OWNER in self.roles or Role.ADMIN in self.roles

    @property
    def sees_all(self) -> bool:
        return self.controls_all or Role.READER in self.roles

    def controls(self, job: str) -> bool:
        return self.controls_all or job in self.jobs

    def sees(self, job: str) -> bool:
        return self.sees_all or job in self.jobs

    def controlled(self, jobs: Iterable[str]) -> list[str]:
        return list(jobs if self.controls_all else filter(self.jobs.__contains__, jobs))

    def require(self, access: Access, verb: str) -> None:
        if not any(map(access.admits, self.roles)):
            raise self.refusal(access, verb)

    def refusal(self, access: Access, verb: str, job: str | None = None) -> PermissionDenied:
        """The error to raise. It reads the same whether or not the job or the run exists."""
        what = verb if job is None else f'{verb} "{printable(job[:300])}"'
        text = f"Permission denied: {printable(self.user)} may not {what}."
        if access is Access.OWNER:
            return PermissionDenied(f"{text} No setting allows that: use sudo.")
        groups = " or ".join(it.value for it in (Role.READER, Role.ADMIN) if access.admits(it))
        keys = " or ".join(it.value for it in (Role.OPERATOR, Role.ENQUEUER) if access.admits(it))
        place = f", or a place in the job's {keys}" if keys else ""
        doubt = "" if self.is_sure else " The lookup of their groups did not answer."
        if job is not None and not self.sees(job):
            doubt = f" Or there is no such job.{doubt}"
        return PermissionDenied(
            f"{text} That takes a group in schedd.toml's {groups}{place}.{doubt}"
        )


def of_owner(name: str) -> Rights:
    return Rights(name, _OWNER)


def of_user(
    user: "Identity",
    settings: "Settings",
    jobs: Container[str],
    *,
    is_operator: bool,
    is_enqueuer: bool = False,
) -> Rights:
    holds = {
        Role.ADMIN: any(f"@{group}" in user.names for group in settings.admin_groups),
        Role.READER: any(f"@{group}" in user.names for group in settings.read_groups),
        Role.OPERATOR: is_operator,
        Role.ENQUEUER: is_enqueuer,
    }
    return Rights(user.name, [role for role in holds if holds[role]], jobs, user.is_whole)
