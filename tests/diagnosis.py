"""A pytest plugin that puts what the daemons complained of in the first line of a failure.

A log that is cut short may show nothing else.
"""

import pytest

from tests.support import Home


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.failed:
        _explain(report)
        for home in Home.recent:
            if home.is_shared and not home.is_closed:
                home.revive()
    if call.when == "teardown":
        Home.recent[:] = [home for home in Home.recent if not home.is_closed]
    return report


def _explain(report):
    complaints = [f"[{home.path.name}: {it}]" for home in Home.recent if (it := home.complaint())]
    if not complaints:
        return
    report.sections.append(("What the daemons complained of", "\n".join(complaints)))
    if crash := getattr(report.longrepr, "reprcrash", None):
        first, newline, rest = crash.message.partition("\n")
        crash.message = f"{first[:300]} {' '.join(complaints[-3:])}{newline}{rest}"
