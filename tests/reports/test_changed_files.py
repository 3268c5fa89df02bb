"""With no daemon, a report loads only the changed files, and shows what a load of all would."""

import random
import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from schedd.config.loader import Loader, fingerprint
from schedd.config.settings import load_settings
from schedd.control.reports import unread_files
from schedd.store import definitions
from schedd.store.database import Database

PLAIN = 'command = "true"\n'
START = {
    **dict.fromkeys(("a.toml", "x.toml", "s/x.toml", "s/t/x.toml", "s/t/y.toml"), PLAIN),
    **dict.fromkeys(("s/_defaults.toml", "s/t/_defaults.toml", "README", "lib/z.toml"), ""),
    "s/t/child.toml": f'{PLAIN}depends_on = ["x"]',
    "top.toml": f'{PLAIN}depends_on = ["x", "many"]',
    "many.toml": f'{PLAIN}instances = "names.txt"',
    "names.txt": "1\n2\n",
    "loose.toml": f'{PLAIN}instances = ["1", "2"]',
    "etl.toml": f"[steps.one]\n{PLAIN}[steps.two]\n{PLAIN}",
    **dict.fromkeys(("p.toml", "q.toml"), f'{PLAIN}schedule = "every 1h"\nspread = "pool"'),
}
PATHS = [*START, "a.TOML", "new.toml", "-bad.toml", "loose@1.toml", "loose@3.toml", "etl:two.toml"]
PATHS += ["lib/_defaults.toml", "s/new.toml", "s/many.toml", "_defaults.toml", ".#a.toml"]
TEXTS = [*dict.fromkeys(START.values()), "mistake", "retries = 2", f'{PLAIN}depends_on = ["aa"]']
TEXTS += [f'{PLAIN}instances = ["1", "3"]', f'{PLAIN}schedule = "every 2h"\nspread = "pool"']


def write(jobs, path, text):
    (jobs / path).parent.mkdir(parents=True, exist_ok=True)
    (jobs / path).unlink(missing_ok=True)
    (jobs / path).write_text(text)


def change(jobs, draw):
    path, how = draw.choice(PATHS), draw.random()
    if how < 0.25:
        (jobs / path).unlink(missing_ok=True)
    elif how < 0.35 and (jobs / path).exists():
        (jobs / path).chmod(draw.choice([0o644, 0o666]))
    elif how < 0.4 and (jobs / "s").exists():
        (jobs / "s").chmod(draw.choice([0o755, 0o777]))
    else:
        write(jobs, path, draw.choice(TEXTS))


def load_all(instance, stored):
    loader = Loader(stored)
    loader.load_folder(str(instance.jobs), load_settings(instance), 1.0, all_=False)
    loader.settle(1.0)
    return [*loader.definitions.values()]


def shown(instance, stored):
    with closing(Database.in_memory()) as database:
        for each in stored:
            definitions.put(database, each)
        database.set_fact("fingerprint", fingerprint(str(instance.jobs), load_settings(instance)))
        assert unread_files.read_files(instance, database, None) == []
        return undated(definitions.every(database))


def undated(found):
    return {it.name: replace(it, since=0) for it in found}


def begin(instance):
    shutil.rmtree(instance.jobs)
    for path, text in START.items():
        write(instance.jobs, path, text)
    return load_all(instance, [])


def test_any_changes_show_as_they_would_if_all_were_loaded(home):
    for seed in range(40):
        draw, stored = random.Random(seed), begin(home.instance)
        for _ in range(4):
            change(home.instance.jobs, draw)
            expected = load_all(home.instance, stored)
            assert shown(home.instance, stored) == undated(expected), seed
            stored = draw.choice([stored, expected])  # a daemon may have run meanwhile


@pytest.mark.parametrize("path", [None, "a.toml", "s/new.toml", "etl.toml"])
@pytest.mark.parametrize("text", [PLAIN, "mistake"])
def test_a_change_that_bears_on_no_other_job_loads_few(home, monkeypatch, path, text):
    stored = begin(home.instance)
    if path:
        write(home.instance.jobs, path, text)
    expected = undated(load_all(home.instance, stored))
    monkeypatch.delattr(Loader, "load_folder")
    assert shown(home.instance, stored) == expected
