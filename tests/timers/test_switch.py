"""The files that a switch changes, in a folder that stands for /etc/systemd/system."""

import os

import pytest

from schedd.errors import ScheddError
from schedd.switch import jobfile
from schedd.systemd import cron, host, installed, sources
from schedd.systemd import units as unit_files

DROP_IN = "report.timer.d/zz-moved-to-schedd.conf"


@pytest.fixture
def etc(units, monkeypatch):
    """It has an enabled timer and a disabled one."""
    for module in (host, sources, unit_files):
        monkeypatch.setattr(module, "SEARCH_PATH", [str(units.folder)])
    monkeypatch.setattr(installed, "ADMINS_FOLDER", str(units.folder))
    monkeypatch.setattr(installed, "_STAMPS", str(units.folder))
    monkeypatch.setattr(cron, "_FILES", [f"{units.folder}/cron.d/*"])
    units.pair("report", "ExecStart=/opt/make-report", timer="OnCalendar=2099-01-01")
    units.pair("unused")
    (wants := units.folder / "timers.target.wants").mkdir(0o755)
    (wants / "report.timer").symlink_to("../report.timer")
    return units


def tree(folder):
    return {
        it: os.readlink(it) if it.is_symlink() else it.is_dir() or it.read_text()
        for it in folder.rglob("*")
    }


@pytest.mark.slow
def test_a_switch_is_finished_after_a_crash_and_undone_exactly(etc, monkeypatch):
    before = tree(etc.folder)
    assert [job["name"] for job in etc.call()["jobs"]] == ["report"]
    assert etc.table("report")["enabled"] is False and tree(etc.folder) == before
    etc.home.start()

    def fail(error):
        def turn_on(*_):
            raise error

        return turn_on

    with monkeypatch.context() as patch:
        patch.setattr(jobfile, "turn_on", fail(ScheddError("the disk is full")))
        assert "the disk is full" in etc.call("--switch", status=1)["errors"][0]
        assert tree(etc.folder) == before
        patch.setattr(jobfile, "turn_on", fail(MemoryError))
        with pytest.raises(MemoryError):
            etc.call("--switch")
    assert (etc.folder / DROP_IN).exists() and etc.table("report")["enabled"] is False
    assert etc.call("--switch")["switched"] == ["report"] and etc.table("report")["enabled"]
    assert not (etc.folder / "timers.target.wants/report.timer").exists()
    assert etc.call("report", "--switch")["switched"] == []

    assert etc.call("unused", "--undo")["undone"] == []
    assert etc.call("report.timer", "--undo")["undone"] == ["report"]
    assert tree(etc.folder) == before and etc.table("report")["enabled"] is False

    etc.write("report.service.d/more.conf", "[Service]\nPrivateTmp=yes")
    assert "have changed" in etc.call("--switch", status=1)["errors"][0]
    assert etc.table("report")["enabled"] is False


@pytest.mark.parametrize(
    ("entry", "is_named"),
    [
        ("0 3 * * * root [ -d /run/systemd/system ] || /opt/make-report", True),
        ("0 3 * * * root systemctl -q is-active report.timer || /opt/other", True),
        ("0 3 * * * root [ -d /run/systemd/system ] || /opt/other", False),
        ("# 0 3 * * * root systemctl -q is-active report.timer || /opt/other", False),
    ],
)
def test_a_cron_entry_that_stands_in_for_the_timer_is_named(etc, entry, is_named):
    path = etc.write("cron.d/package", entry)
    report = etc.call("--switch", "--dry-run", status=int(is_named))
    assert (str(path) in " ".join(report["errors"])) == is_named
