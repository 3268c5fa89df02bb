import json
from pathlib import Path

import django

ROOT = Path(__file__).parents[1]
SECRET_KEY = "test"
ROOT_URLCONF = "site_.urls"
ALLOWED_HOSTS = ["testserver"]
INSTALLED_APPS = ["site_", "schedd.django", *["django_tasks"] * (django.VERSION < (6,))]
TASKS = {
    "default": {
        "BACKEND": "schedd.django.Backend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"JOB": "site", "JOBS": {"mail": "mail"}},
    }
}
globals().update(json.loads((ROOT / "settings.json").read_text()))
