"""A session keyring for each job's process, so that a key which one adds reaches no other."""

import os
from contextlib import suppress

from schedd.runner.protocol import Spec
from schedd.system import keyring

_MOST_WITH_A_QUOTA = 100  # of the 200 keys that the kernel allows any user but the host's root


class Keyrings:
    """The runner joins a new keyring before each start, and the child inherits it.

    Made there, it counts against the runner's quota and not that of the job's user. Where keys
    are scarce, one user's processes share a keyring. Two users' never do.
    """

    def __init__(self) -> None:
        self._user = os.geteuid()  # whose keys the present keyring may hold
        self._has_quota = True
        with suppress(OSError), open("/proc/self/uid_map", encoding="ascii") as mapping:
            self._has_quota = self._user != 0 or mapping.read().split()[:2] != ["0", "0"]
        keyring.keep_present_keys()  # the logs may be on a file system that needs them

    def prepare(self, spec: Spec, processes: int) -> None:
        """Join the keyring for the next child, beside `processes` others. Raises OSError."""
        user = spec["credentials"][0] if "credentials" in spec else os.geteuid()
        may_share = user == self._user
        if may_share and self._has_quota and processes >= _MOST_WITH_A_QUOTA:
            return
        try:
            keyring.join_new()
        except OSError:
            if not may_share:
                raise
        self._user = user
        if user == os.geteuid():  # a child that changes user does this for itself
            keyring.link_user_keys()
