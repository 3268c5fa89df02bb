"""Jobs in sub-folders, and instances, in URLs."""

from urllib.parse import quote

import pytest

from tests.daemon.helpers import source
from tests.support import write_tree
from tests.web.server import serving


@pytest.mark.slow
def test_each_name_has_its_own_pages_and_calls(home):
    job = source('echo "from $SCHEDD_JOB."')
    files = dict.fromkeys(["a.toml", "a/log.toml", "a/pause.toml"], job)
    write_tree(
        home.instance.jobs, files | {"a/_defaults.toml": "", "a/s.toml": f'{job}instances = ["p"]'}
    )
    home.start()
    with serving(home, "--allow-control") as web:
        cookie, root, csrf = web.log_in()
        for name in ("a", "a/log", "a/pause", "a/s@p"):
            path = f"/jobs/{quote(name, safe='')}"
            home.result(web.post(f"/api{path}/trigger")["id"])
            assert web.get(f"/api{path}")["name"] == name
            assert f"from {name}." in str(web.get(f"/api{path}/log"))
            assert f'href="{root}{path}"' in web.send("GET", f"{root}/?match=*", Cookie=cookie).text
            assert f"from {name}." in web.send("GET", root + path, Cookie=cookie).text
            reply = web.form(f"{root}{path}/pause", {"csrf": csrf}, Cookie=cookie, Origin=web.url)
            assert reply.headers["Location"] == root + path
            assert web.post(f"/api/jobs/{name}/resume") == {"changed": True}
        assert web.get("/api/jobs/a/s@p")["name"] == "a/s@p"
        assert "from a." in str(web.get("/api/jobs/a/log"))
        assert len(web.get("/api/runs?job=a/s@p")) == 1
