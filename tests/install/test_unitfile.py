import os
import subprocess

import pytest

from schedd.errors import ScheddError
from schedd.install import unitfile
from tests.support import need_program

TEMPLATE = unitfile.TEMPLATES / "schedd.service"


@pytest.mark.parametrize("folder", ["plain", "two words", "100%d", "$HOME", "программы"])
def test_systemd_finds_the_program_in_any_folder(tmp_path, folder):
    need_program("systemd-analyze", "systemd")
    program = tmp_path / folder / "schedd"
    program.parent.mkdir()
    unit = tmp_path / "schedd.service"
    text = unitfile.render(TEMPLATE, [str(program)], {"XDG_STATE_HOME": '/a "b"\\ 5%\n'})
    unitfile.write(unit, text)

    def verify():
        command = ["systemd-analyze", "verify", "--recursive-errors=no", unit]
        return subprocess.run(command, capture_output=True, text=True).stderr

    assert "not executable" in verify()
    program.touch(0o755)
    assert verify() == ""


def test_a_path_that_systemd_refuses_is_refused_with_the_reason():
    with pytest.raises(ScheddError, match="has a quote"):
        unitfile.render(TEMPLATE, ["/opt/it's/schedd"], {})


def test_only_an_untouched_unit_counts_as_ours(tmp_path):
    unit = tmp_path / "schedd.service"
    assert not unitfile.is_ours(unit)
    unitfile.write(unit, "[Unit]\n")
    assert unitfile.is_ours(unit)
    unit.write_text(unit.read_text() + "After=postgresql.service\n")
    assert not unitfile.is_ours(unit)
    unit.unlink()
    unit.symlink_to("/dev/null")
    assert not unitfile.is_ours(unit)


def test_a_unit_is_on_disk_before_it_takes_its_name(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda it: synced.append(os.readlink(f"/proc/self/fd/{it}")))
    unitfile.write(tmp_path / "schedd.service", "[Unit]\n")
    assert synced == [str(tmp_path / ".schedd.service.new"), str(tmp_path)]
