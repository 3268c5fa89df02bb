"""The limits on the arguments, the environment and the secrets of a new program."""

import os
import struct

from schedd.errors import ScheddError
from schedd.runner.command import command_for
from schedd.runner.protocol import Spec

_LONGEST_STRING = 32 * os.sysconf("SC_PAGE_SIZE") - 1  # MAX_ARG_STRLEN, less the closing NUL
_LARGEST_TOTAL = 6 * 2**20  # however large the stack may grow
_OVERHEAD = 1 + struct.calcsize("P")  # each string's NUL, and the pointer to it
_RESERVE = 1024  # for the run's own variables, and the program's path
_MOST_SECRET_LINES = 2000  # the runner's loop searches all output for each


class TooLong(ScheddError):
    pass


def check_sizes(spec: Spec) -> None:
    """Raise TooLong if execve would refuse the job as too long, or masking would be slow."""
    if (
        lines := sum(len(mask.splitlines()) for mask in spec.get("masks", ()))
    ) > _MOST_SECRET_LINES:
        raise TooLong(
            f"the secrets have {lines:,} lines, and at most {_MOST_SECRET_LINES:,} can be masked. "
            "Give the job the path of the long one"
        )
    strings = [(f"the variable {name}", f"{name}={value}") for name, value in spec["env"].items()]
    what = "an argument of the command" if "argv" in spec else "the command"
    strings += [(what, argument) for argument in command_for(spec).argv]
    total = _RESERVE
    for what, text in strings:
        size = len(text.encode(errors="replace"))
        if size > _LONGEST_STRING:
            raise TooLong(
                f"{what} takes {size:,} bytes, and the kernel's limit is {_LONGEST_STRING:,}. "
                "Keep the text in a file, and give the job its path"
            )
        total += size + _OVERHEAD
    if total > (limit := min(os.sysconf("SC_ARG_MAX"), _LARGEST_TOTAL)):
        raise TooLong(
            f"the variables and the command take {total:,} bytes, and the kernel's limit is "
            f"{limit:,}. Keep the long ones in files, and give the job their paths"
        )
