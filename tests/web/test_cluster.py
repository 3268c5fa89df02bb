"""The controls of one host's dashboard, judged by what the jobs did on another."""

import pytest

from tests.cluster.group import await_sent, new_group
from tests.support import until
from tests.web.server import serving
from tests.web.test_truth import Visitor

pytestmark = pytest.mark.slow


def test_controls_reach_the_runs_of_other_hosts():
    with new_group() as group:
        server = group.server()
        a, b = group.add(server.url), group.add(server.url)
        group.job("work", group.gate())
        group.start()
        a.ask("drain")  # so that b runs everything
        with serving(a, "--allow-control") as on_a, serving(b, "--allow-control") as on_b:
            visitor = Visitor(on_a)
            assert "Paused the job" in visitor.does("/jobs/work/pause", reason="stocktaking")
            until(lambda: "stocktaking" in on_b.get("/jobs/work"), "the pause to reach b")

            assert "to the queue" in visitor.does("/jobs/work/enqueue", data="7")
            (run,) = (each["id"] for each in on_a.get("/api/runs?job=work"))
            await_sent(a)
            assert not group.starts("work")
            assert "Resumed the job" in Visitor(on_b).does("/jobs/work/resume")
            group.starts("work", at_least=1)
            assert "0 running here" in on_a.get("/")
            assert "Nothing in the log on this host" in on_a.get("/jobs/work")

            def state():
                return on_a.get(f"/api/runs/{run}")["state"]

            assert "nothing to cancel" not in visitor.does(f"/runs/{run}/cancel")
            until(lambda: state() == "cancelled", "the cancel to be recorded on a")
            b.wait_for("work", "cancelled")

            group.open()
            assert "Retrying 1 run" in visitor.does(f"/runs/{run}/retry")
            until(lambda: state() == "succeeded", "the retry's result to reach a")
            assert on_a.get(f"/api/runs/{run}")["host"] == "b"
        assert [(it.kind, it.host, it.data) for it in group.traces("work")] == [
            ("start", "b", "7"),
            ("start", "b", "7"),
            ("end", "b", "7"),
        ]
