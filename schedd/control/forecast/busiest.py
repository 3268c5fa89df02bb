"""The busiest moments of many jobs, which take too long to find for a page to wait for them.

A child process finds them, since a thread would hold up every request at each of its queries.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from schedd.control.forecast.figures import Peak
from schedd.control.forecast.forecasts import quick_peaks
from schedd.control.forecast.groups import groups_of
from schedd.control.forecast.scenario import present_scenario
from schedd.control.reports.registry import viewer
from schedd.control.reports.view import Report, View, known_daemon, open_view
from schedd.control.rights import Rights
from schedd.instance import Instance
from schedd.store import definitions
from schedd.system.scope import python_command

PEAKS_ON_A_PAGE = 5
_RENEWED_AFTER, _KEPT_FOR = 240, 300  # seconds
_RETRY_AFTER, _PATIENCE = 30, 120
_MOST_KEPT = 16


class Busiest(NamedTuple):
    since: float
    until: float
    peaks: list[Peak] | None  # None if the search failed
    basis: Hashable = None


class Question(NamedTuple):
    instance: Instance
    daemon: Report
    rights: Rights | None
    reach: float


_kept: dict[Hashable, Busiest] = {}
_searching = threading.Lock()  # held for one search at a time


def as_known(view: View, reach: float) -> Busiest | None:
    """The latest answer, if it still holds. This starts a new search when one is due."""
    now, key = view.now, (view.instance.database, view.operator and view.operator.user, reach)
    kept = _kept.get(key)
    if kept and kept.peaks is None and abs(now - kept.since) < _RETRY_AFTER:
        return kept
    if not (kept and kept.basis == _basis(view) and abs(now - kept.since) < _KEPT_FOR):
        kept = None
    peaks = (kept and kept.peaks) or []
    coming = [peak for peak in peaks if peak.time > now]
    is_due = not kept or coming != peaks or now > kept.since + _RENEWED_AFTER
    if is_due and _searching.acquire(blocking=False):
        question = Question(Instance(*view.instance), view.daemon, view.operator, reach)
        threading.Thread(target=_keep_answer, args=(key, question), daemon=True).start()
    return kept._replace(peaks=coming) if kept and (coming or not peaks) else None


def _basis(view: View) -> Hashable:
    return view.is_current, view.drain, definitions.summary(view.database, view.now)


def _keep_answer(key: Hashable, question: Question) -> None:
    try:
        if key not in _kept and len(_kept) >= _MOST_KEPT:
            del _kept[next(iter(_kept))]
        _kept[key] = _ask_child(question)
    except (OSError, subprocess.SubprocessError) as error:
        said = getattr(error, "stderr", None) or b""
        cause = said.decode(errors="replace").strip().rpartition("\n")[2] or type(error).__name__
        logging.error("cannot find the busiest moments: %s", cause)
        _kept[key] = Busiest(time.time(), 0, None)
    finally:
        _searching.release()


def _ask_child(question: Question) -> Busiest:
    paths = filter(os.path.isabs, sys.path)
    child = subprocess.run(
        python_command("schedd.control.forecast.busiest_process", *paths),
        input=pickle.dumps(question),
        capture_output=True,
        timeout=_PATIENCE,
        check=True,
    )
    found: Busiest = pickle.loads(child.stdout)
    return found


def find(question: Question) -> Busiest:
    known_daemon.set(question.daemon)
    viewer.set(question.rights)
    with open_view(question.instance) as view:
        view.follow_files()
        scenario, until = present_scenario(view), view.now + question.reach
        peaks = quick_peaks(scenario, until, groups_of(scenario), PEAKS_ON_A_PAGE)
        return Busiest(view.now, until, peaks, _basis(view))
