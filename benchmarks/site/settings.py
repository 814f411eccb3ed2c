"""One site for every system. The harness names the system and its database in the environment."""

import json
import os

from benchmarks.database import PARAMETERS
from benchmarks.systems import HIGH_RATE

SYSTEM = os.environ["BENCH_SYSTEM"]
WORKER = json.loads(os.environ.get("BENCH_WORKER", "{}"))

SECRET_KEY = "only for benchmarks"
INSTALLED_APPS = ["benchmarks.site"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": PARAMETERS["dbname"],
        "CONN_MAX_AGE": None,
        **{key.upper(): PARAMETERS.get(key, "") for key in ("host", "port", "user", "password")},
    }
}
TIME_ZONE = "UTC"

match SYSTEM:
    case "plaxqueue":
        INSTALLED_APPS += ["django_plaxqueue"]
        TASKS = {"default": {"BACKEND": "django_plaxqueue.backend.PlaxQueueBackend"}}
        PLAXQUEUE = json.loads(os.environ.get("BENCH_PLAXQUEUE", "{}")) | {
            "IMPORTS": WORKER.get("imports", [])
        }
    case "dj-queue":
        INSTALLED_APPS += ["dj_queue"]
        TASKS = {"default": {"BACKEND": "dj_queue.backend.DjQueueBackend", "OPTIONS": {"workers": [WORKER]}}}
    case "django-ox":
        INSTALLED_APPS += ["django_ox", "oxpull"]
        TASKS = {"default": {"BACKEND": "django_ox.backend.OxBackend"}}
        if WORKER.get("rate_limited"):
            limits = {"all": {"limit": HIGH_RATE, "per": 1, "queues": ["default"]}}
            options = {"RATE_LIMITS": limits, "WORKER_CLASS": "oxpull.worker.OxpullWorker"}
            TASKS = {"default": {"BACKEND": "oxpull.backend.OxpullBackend", "OPTIONS": options}}
    case "django-tasks-db":
        INSTALLED_APPS += ["django_tasks_db"]
        TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
    case "procrastinate":
        INSTALLED_APPS += ["procrastinate.contrib.django"]
    case "huey":
        INSTALLED_APPS += ["huey.contrib.djhuey"]
        HUEY = {"huey_class": "huey.PostgresHuey", "results": False, "connection": PARAMETERS}
