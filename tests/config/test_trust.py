import grp
import os
import pwd
import subprocess

import pytest

from schedd.config.job_file import load_jobs
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings
from schedd.config.trust import distrust
from tests.support import need_root


@pytest.fixture
def file(scratch):
    (scratch / "a folder").mkdir()
    (scratch / "a folder/file").touch()
    return scratch / "a folder/file"


@pytest.mark.parametrize("levels_up", [0, 1, 2])
def test_the_cure_that_it_gives_works(file, levels_up):
    assert distrust(file) is None
    loose = [file, *file.parents][levels_up]
    loose.chmod(0o757)
    reason = distrust(file)
    assert reason.startswith(f"{loose} can be changed by any user")
    subprocess.run(reason.partition("To mend that: ")[2], shell=True, check=True)
    assert distrust(file) is None


def test_both_ends_of_a_symlink_count(scratch, file):
    (scratch / "links").mkdir()
    (scratch / "links/folder").symlink_to("../a folder")
    (link := scratch / "link").symlink_to("links/folder/../a folder/file")
    assert distrust(link) is None
    for folder in (scratch / "links", file.parent):
        folder.chmod(0o777)
        assert distrust(link).startswith(f"{folder} can")
        folder.chmod(0o755)


def test_a_loop_of_links(scratch):
    (scratch / "loop").symlink_to("loop")
    assert "loop of symbolic links" in distrust(scratch / "loop/file")


def test_a_sticky_folder_protects_only_what_is_already_there(file):
    assert distrust(file.with_name("missing")) is None
    file.parent.chmod(0o1777)
    assert distrust(file) is None
    assert "could create it" in distrust(file.with_name("missing"))
    assert "any user" in distrust(file.parent)


def test_another_users_file_or_link(file):
    need_root()
    nobody = pwd.getpwnam("nobody").pw_uid
    (link := file.with_name("link")).symlink_to(file)
    os.lchown(link, nobody, -1)
    assert distrust(link) is None
    file.parent.chmod(0o1777)
    assert "chown -h root" in distrust(link)
    os.chown(file, nobody, -1)
    assert "belongs to nobody" in distrust(file)
    assert distrust(file, nobody) is None


def test_nobody_is_told_to_take_a_home_folder_from_its_user(scratch, file, monkeypatch):
    need_root()
    (scratch / "passwd").write_text(f"ann:x:4711:4711::{file.parent}:/bin/sh\n")
    monkeypatch.setattr("schedd.system.local_accounts._USERS", str(scratch / "passwd"))
    os.chown(file.parent, 4711, -1)
    assert distrust(file) == (
        f"{file.parent} belongs to ann, who could change it. Use a place outside that home folder"
    )


def test_only_a_private_group_may_write(file):
    need_root()
    file.chmod(0o664)
    assert "its group" in distrust(file)
    user = pwd.getpwnam("daemon")
    assert grp.getgrgid(user.pw_gid).gr_name == "daemon"
    os.chown(file, user.pw_uid, user.pw_gid)
    assert distrust(file, user.pw_uid) is None
    os.chown(file, -1, pwd.getpwnam("nobody").pw_gid)
    assert "its group" in distrust(file, user.pw_uid)


def test_an_untrusted_file_is_not_read_at_all(home):
    cache = {}
    load_jobs(home.write_job("good", command="a"), Settings({}), cache=cache)
    (path := home.write_job("loose", command="a", enabled=False)).chmod(0o666)
    with pytest.raises(ConfigError, match="chmod go-w") as caught:
        load_jobs(path, Settings({}), cache=cache)
    assert not caught.value.disables
    home.write_settings().chmod(0o666)
    with pytest.raises(ConfigError, match="chmod go-w"):
        load_settings(home.instance)
