import json
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import need_program, until
from tests.web.conftest import ODD_NAME
from tests.web.server import serving

RULES = Path(__file__).parents[2] / "docs/alerts.yml"


def figures(web, job):
    return {
        sample.labels.get("state") or sample.name.removeprefix("schedd_job_"): sample.value
        for family in text_string_to_metric_families(web.get("/metrics"))
        for sample in family.samples
        if sample.labels.get("job_name") == job
    }


def promtool(*arguments, **options):
    need_program("promtool", "prometheus")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_figures_follow_the_runs(site, web, add_job):
    (run,) = site.runs("backup")
    backup = figures(web, "backup")
    assert backup["last_success_timestamp_seconds"] == pytest.approx(run.finished, abs=5)
    assert backup["last_duration_seconds"] == pytest.approx(run.finished - run.started, abs=1e-5)
    assert (backup["succeeded"], backup["failed"], backup["failing"]) == (1, 0, 0)
    assert "last_lateness_seconds" not in backup  # it was started by hand
    odd = figures(web, ODD_NAME)
    assert (odd["failed"], odd["failing"], odd["paused"]) == (1, 1, 1)
    assert odd["last_success_timestamp_seconds"] == 0
    assert figures(web, "typo")["broken"] == 1
    until(lambda: figures(web, "stale")["overdue"], "the job to be overdue")

    add_job("queued", command=site.held_until("drain"))
    site.ask("enqueue", job="queued", items=[None] * 4)
    site.wait_for("queued", "running")
    assert figures(web, "queued").items() >= {"running": 1, "queue_depth": 3}.items()
    (site.path / "drain").touch()
    site.wait_for("queued", count=4)
    assert figures(web, "queued").items() >= {"succeeded": 4, "queue_depth": 0}.items()


def test_counters_outlast_pruning_and_lateness_is_that_of_the_last_run(home):
    home.write_settings(history_max_runs=1)
    home.write_job("tick", command="true", schedule="every 1s")
    home.start()
    with serving(home) as web:
        counts = [0]

        def is_pruned():
            counts.append(figures(web, "tick")["succeeded"])
            return counts[-1] >= len(home.runs("tick", "succeeded")) + 2

        until(is_pruned, "runs to be pruned", 120)
        assert counts == sorted(counts)
        home.stop()
        run = home.runs("tick", "succeeded")[-1]
        lateness = figures(web, "tick")["last_lateness_seconds"]
        assert lateness == pytest.approx(run.started - run.slot, abs=1e-5)


def test_promtool_accepts_the_metrics(web):
    promtool("check", "metrics", input=web.get("/metrics"))


def test_each_alert_rule_fires_on_a_metric_that_exists(web, tmp_path):
    cases = {
        "ScheddDown": ("schedd_daemon_up", "0x90"),
        "ScheddDrained": ("schedd_drained", "1x90"),
        "ScheddJobFailing": ("schedd_job_failing", "1x90"),
        "ScheddJobOverdue": ("schedd_job_overdue", "1x90"),
        "ScheddJobFileBroken": ("schedd_job_broken", "1x90"),
        "ScheddApprovalWaiting": ("schedd_job_approvals", "1x90"),
        "ScheddJobStartsLate": ("schedd_job_last_lateness_seconds", "90x90"),
        "ScheddQueueGrowing": ("schedd_job_queue_depth", "200+5x90"),
    }
    metrics = web.get("/metrics")
    assert RULES.read_text().count("- alert:") == len(cases)
    assert all(f"# TYPE {name} " in metrics for name, _ in cases.values())
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values}],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "80m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                }
            ],
        }
        for alert, (name, values) in cases.items()
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("check", "rules", RULES)
    promtool("test", "rules", tmp_path / "tests.yml")
