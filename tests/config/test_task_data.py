"""What a run gets of the `data` of a job that serves tasks."""

import json

import pytest

from schedd.config.job import DJANGO_TASKS, Job

NIGHTLY = {"task": "shop.purge", "args": ["all"], "region": "eu"}


def data_of(keys, own):
    job = Job("shop", "/jobs.d/shop.toml", {**keys, "data": json.dumps(NIGHTLY)})
    return json.loads(job.data_of(own and json.dumps(own)))


@pytest.mark.parametrize("keys", [{"tasks": ["shop"]}, {"entrypoint": DJANGO_TASKS}], ids=str)
def test_a_call_gets_no_arguments_from_the_jobs_own(keys):
    assert data_of(keys, {"task": "shop.mail"}) == {"task": "shop.mail", "region": "eu"}
    assert data_of(keys, {"args": [7]}) == NIGHTLY | {"args": [7]}
    assert data_of(keys, None) == NIGHTLY


def test_for_another_job_task_is_a_field_like_any_other():
    assert data_of({"command": "true"}, {"task": "x"}) == NIGHTLY | {"task": "x"}
