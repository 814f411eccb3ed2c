"""Settings of the test suite, and of the processes that tests start. Importing them starts no server."""

import json
import os

import django
from psycopg.conninfo import conninfo_to_dict


def database(url):
    """The entry of DATABASES for a libpq URL."""
    options = conninfo_to_dict(url)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": options.pop("dbname", "postgres"),
        **{key.upper(): options.pop(key, "") for key in ("user", "password", "host", "port")},
        "OPTIONS": options,
    }


def merge(target, overrides):
    """Update a dict, and the dicts inside it."""
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(target.get(key), dict):
            merge(target[key], value)
        else:
            target[key] = value


# Leads nowhere, so that nothing reaches the machine's own server. conftest.py puts the real one in.
_url = os.environ.get("DATABASE_URL") or "postgresql:///postgres?host=/no-database-was-started"
DATABASES = {
    "default": database(_url),
    "other": {
        **database(os.environ.get("OTHER_DATABASE_URL") or _url),
        "TEST": {"NAME": "test_plaxqueue_other"},
    },
}

SECRET_KEY = "for tests only"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
USE_TZ = True
TIME_ZONE = "UTC"
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_plaxqueue",
    *(["django_tasks"] if django.VERSION < (6, 0) else []),
]

MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# How a test changes the settings of a process that it starts.
merge(globals(), json.loads(os.environ.get("TEST_SETTINGS", "{}")))
