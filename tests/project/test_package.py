"""What a stranger gets: the built package, installed outside the checkout into a new site."""

import shlex
import sys
import zipfile

import django
import pytest

from devtools.programs import ROOT
from tests.programs import require
from tests.project.commands import run
from tests.project.pages import blocks
from tests.settings import database

UV = (sys.executable, "-m", "uv", "--quiet")

READ_THE_ADMIN = """
import re
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from django.test import Client
from django.urls import reverse
from django_plaxqueue import get_queue

client = Client(headers={"host": "localhost"})
client.force_login(User.objects.create_superuser("admin"))
[job] = get_queue("default").jobs(status="done").data
page = client.get(reverse("admin:django_plaxqueue_job_change", args=[job.id])).text
files = re.findall(r'"/static/([^"]*plaxqueue[^"]*)"', page)
assert files and all(map(finders.find, files)), files
print(page)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which shows that to be whole too."""
    directory = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", directory)
    return next(directory.glob("*.whl"))


@pytest.fixture
def git_url(tmp_path):
    """A repository of the work tree as it is now, committed or not."""
    repository = tmp_path / "repository.git"
    run(require("git"), "init", "--bare", repository)
    git = ("git", "--git-dir", repository, "--work-tree", ROOT)
    run(*git, "add", ".")
    settings = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run(*git, *settings, "commit", "--no-verify", "--message", "Test")
    return f"git+{repository.as_uri()}"


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [path for path in (ROOT / "django_plaxqueue").rglob("[!.]*") if path.is_file()]
    assert shipped == {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    assert {"templates", "static", "migrations", "py.typed"} <= {name.split("/")[1] for name in shipped}


@pytest.mark.parametrize("source", ["wheel", pytest.param("git_url", marks=pytest.mark.slow)])
def test_the_readme_takes_a_new_site_to_a_finished_job(source, request, tmp_path, empty_database, bare_env):
    readme = [block.code for block in blocks(ROOT / "README.md")]

    def step(opening):
        return next(code for code in readme if code.startswith(opening))

    def python(*args):
        return run(tmp_path / "venv/bin/python", *args, cwd=site, env=bare_env)

    # On Django 5.2, the README sends its reader to the set-up in docs/tasks.md.
    extra, apps, framework = "", ["shop"], "django.tasks"
    if django.VERSION < (6, 0):
        extra, apps, framework = "[tasks]", ["shop", "django_tasks"], "django_tasks"

    location = request.getfixturevalue(source)
    install = shlex.split(step("pip install"))
    install[install.index("path/to/django-plaxqueue")] = f"django-plaxqueue{extra} @ {location}"
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(*UV, *install, "--python", "venv", "django=={}.{}.*".format(*django.VERSION), cwd=tmp_path)

    site = tmp_path / "a new site"
    site.mkdir()
    python("-m", "django", "startproject", "mysite", ".")
    python("manage.py", "startapp", "shop")
    with (site / "mysite/settings.py").open("a") as settings:
        settings.write(f"DATABASES['default'] = {database(empty_database)}\nINSTALLED_APPS += {apps}\n")
        settings.write(step("# mysite/settings.py"))
    (site / "shop/tasks.py").write_text(step("# shop/tasks.py").replace("django.tasks", framework))

    migrate, work = (shlex.split(line)[1:] for line in step("python manage.py").splitlines())
    python(*migrate)
    python("manage.py", "shell", "--command", step("from shop.tasks import"))
    assert "Welcome, sam@example.com" in python(*work, "--burst")
    assert "sam@example.com" in python("manage.py", "shell", "--command", READ_THE_ADMIN)
