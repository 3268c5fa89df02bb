"""The table of who may do what in docs/access.md, made from the registries.

To bring it up to date: python -m schedd.daemon.access_table docs
"""

import sys
from pathlib import Path

from schedd.config.reference import with_blocks
from schedd.control import report_dispatch  # noqa: F401
from schedd.control.access import Access, Role
from schedd.control.operation import OPERATIONS
from schedd.control.reports.registry import REPORTS
from schedd.daemon import requests  # noqa: F401

_KINDS = {
    Role.ADMIN: "Admin",
    Role.READER: "Reader",
    Role.OPERATOR: "Operator",
    Role.ENQUEUER: "Enqueuer",
}
_LIMITS = {Role.OPERATOR: "own jobs", Role.ENQUEUER: "own runs"}


def _row(name: str, access: Access, is_action: bool) -> str:
    cells = (_LIMITS.get(role, "yes") if access.admits(role) else "no" for role in _KINDS)
    return f"| `{name}` | yes | {' | '.join(cells)} | no | {'yes' * is_action} |"


def current_page(docs: Path) -> str:
    operations = sorted({it.name: it for it in OPERATIONS.values()}.values())
    rows = [
        f"| Operation | Owner | {' | '.join(_KINDS.values())} | Others | Recorded |",
        "|---" * (len(_KINDS) + 4) + "|",
        *(_row(it.name, it.access, True) for it in operations if it.is_action),
        *(_row(it.name, it.access, False) for it in operations if not it.is_action),
        *(_row(f"read {name}", REPORTS[name].access, False) for name in sorted(REPORTS)),
    ]
    return with_blocks(docs / "access.md", {"access": "\n".join(rows)})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "access.md").write_text(current_page(folder), encoding="utf-8")
