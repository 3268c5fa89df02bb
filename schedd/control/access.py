"""The kinds of user, and which of them an operation or a report admits."""

from enum import Enum


class Role(Enum):
    """A kind of user. Its value is the setting that makes someone that."""

    OWNER = ""  # root and the daemon's user
    ADMIN = "admin_groups"
    READER = "read_groups"
    OPERATOR = "operators"
    ENQUEUER = "enqueue_users"


class Access(Enum):
    """Who is admitted besides the owner.

    An operator is kept to their own jobs, and an enqueuer to the runs that they added.
    """

    OWNER = frozenset[Role]()  # whatever defines a command, names a file or shows a secret
    # For operations that change something
    ADMIN = frozenset({Role.ADMIN})
    OPERATOR = frozenset({Role.ADMIN, Role.OPERATOR})
    ENQUEUER = frozenset({Role.ADMIN, Role.OPERATOR, Role.ENQUEUER})
    # For those that only read
    READER = frozenset({Role.ADMIN, Role.READER})
    VIEWER = frozenset({Role.ADMIN, Role.READER, Role.OPERATOR})
    WAITER = frozenset({Role.ADMIN, Role.READER, Role.OPERATOR, Role.ENQUEUER})

    def admits(self, role: Role) -> bool:
        return role is Role.OWNER or role in self.value
