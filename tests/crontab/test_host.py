"""The PATH and LANG that each cron gives. Debian's is checked for real in tests/vm/test_cron.py."""

import pytest

from schedd.config.job import DEFAULT_PATH
from schedd.crontab.host import describe

UNIT = "lib/systemd/system/cron.service"
DEBIAN = {
    "etc/debian_version": "",
    "etc/pam.d/cron": "",
    "etc/environment": 'PATH="/usr/sbin:/usr/bin:/snap/bin"\n',
    "etc/default/locale": "LANG=de_DE.UTF-8\n",
    UNIT: "ExecStart=/usr/sbin/cron -f $EXTRA_OPTS\n",
}
UBUNTU = DEBIAN | {UNIT: "ExecStart=/usr/sbin/cron -f -P $EXTRA_OPTS\n"}
FEDORA = {
    "usr/sbin/crond": "#!/bin/sh\necho cronie 1.7.2\n",
    "etc/locale.conf": 'LANG="en_US.UTF-8"\n',
}
RUNNING = {
    "proc/7/comm": "crond\n",
    "proc/7/cmdline": "/usr/sbin/crond\0-n\0-P\0",
    "proc/7/environ": "LANG=ja_JP.UTF-8\0PATH=/its/own\0INVOCATION_ID=1\0",
}


@pytest.mark.parametrize(
    ("files", "dialect", "path", "lang"),
    [
        (DEBIAN, None, "/usr/bin:/bin", "de_DE.UTF-8"),
        (DEBIAN | {"etc/default/cron": "#EXTRA_OPTS=-P"}, None, "/usr/bin:/bin", "de_DE.UTF-8"),
        (UBUNTU, None, "/usr/sbin:/usr/bin:/snap/bin", "de_DE.UTF-8"),
        (UBUNTU | {"etc/environment": ""}, None, DEFAULT_PATH, "de_DE.UTF-8"),
        (FEDORA, None, "/usr/bin:/bin:/usr/sbin:/sbin", "en_US.UTF-8"),
        (
            FEDORA | {"usr/sbin/crond": "#!/bin/sh\necho cronie 1.5.7\n"},
            None,
            "/usr/bin:/bin",
            "en_US.UTF-8",
        ),
        (FEDORA | {"etc/sysconfig/crond": "CRONDARGS=-P\nPATH=/set"}, None, "/set", "en_US.UTF-8"),
        (FEDORA | RUNNING, None, "/its/own", "ja_JP.UTF-8"),
        ({"etc/debian_version": ""}, "cronie", "/usr/bin:/bin:/usr/sbin:/sbin", "C"),
        ({}, "ubuntu", DEFAULT_PATH, "C"),
    ],
)
def test_path_and_lang(scratch, files, dialect, path, lang):
    for name, text in files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text)
        (scratch / name).chmod(0o755)
    assert describe(dialect, scratch).variables == {"PATH": path, "LANG": lang}
