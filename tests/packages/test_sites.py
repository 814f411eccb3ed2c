"""Sites that run the real packages."""

import sys
import textwrap

import pytest
from django.conf import settings

from devtools.programs import ROOT
from tests.packages.conftest import environment, run_site
from tests.project.commands import run
from tests.project.pages import blocks
from tests.settings import database as database_entry


def test_pghistory_and_pgtrigger(database):
    run_site(
        "history",
        url=database,
        ROOT_URLCONF="__main__",
        INSTALLED_APPS=[*settings.INSTALLED_APPS, "pghistory", "pgtrigger", "tests.packages.sites.tracked"],
        MIDDLEWARE=[*settings.MIDDLEWARE, "pghistory.middleware.HistoryMiddleware"],
    )


def test_sentry_sees_no_statement_of_a_dedicated_connection(database):
    run_site("traced", url=database)


@pytest.fixture
def project(tmp_path):
    """Writes the files of a site, and returns a function that runs its manage.py."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).parent.joinpath("__init__.py").touch()
            (tmp_path / name).write_text(textwrap.dedent(text))
        env = environment() | {"DJANGO_SETTINGS_MODULE": "mysite.settings"}
        return lambda *arguments: run(sys.executable, "manage.py", *arguments, cwd=tmp_path, env=env)

    return write


def recipe(name):
    return next(each.code for each in blocks(ROOT / "docs/packages.md") if each.code.startswith(f"# {name}"))


@pytest.mark.slow
def test_jobs_run_in_the_schema_of_the_tenant_that_sent_them(database, project):
    entry = database_entry(database) | {"ENGINE": "django_tenants.postgresql_backend"}
    manage = project(
        {
            "manage.py": """
                from django.core.management import execute_from_command_line

                if __name__ == "__main__":
                    execute_from_command_line()""",
            "mysite/settings.py": textwrap.dedent(f"""
                SECRET_KEY = "for tests only"
                DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
                DATABASES = {{"default": {entry}}}
                DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
                SHARED_APPS = ["django_tenants", "shop", "django.contrib.contenttypes"]
                TENANT_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
                INSTALLED_APPS = [*SHARED_APPS, "django.contrib.auth"]
                TENANT_MODEL, TENANT_DOMAIN_MODEL = "shop.Customer", "shop.Domain"
                """)
            + recipe("mysite/settings.py"),
            "mysite/schemas.py": recipe("mysite/schemas.py"),
            "shop/models.py": """
                from django_tenants.models import DomainMixin, TenantMixin

                class Customer(TenantMixin): ...
                class Domain(DomainMixin): ...""",
            "shop/queues.py": """
                from asgiref.sync import sync_to_async
                from django.contrib.auth.models import Group
                from django_tenants.utils import schema_context
                from django_plaxqueue import get_queue, handler

                @handler("plain")
                def plain(job):
                    Group.objects.create(name=f"plain {job.body}")
                    for name in ("atomic", "timed", "async"):
                        get_queue(name).send(job.body)

                @handler("atomic", atomic=True)
                def atomic(job):
                    Group.objects.create(name=f"atomic {job.body}")

                @handler("timed", timeout="1m")
                def timed(job):
                    Group.objects.create(name=f"timed {job.body}")

                @handler("async")
                async def later(job):
                    @sync_to_async
                    def write():
                        with schema_context(job.meta["schema"]):
                            Group.objects.create(name=f"async {job.body}")

                    await write()""",
            "send.py": """
                from django.db import transaction
                from django_tenants.utils import tenant_context
                from django_plaxqueue import get_queue
                from shop.models import Customer

                for name in ("acme", "zenith"):
                    customer = Customer(schema_name=name)
                    customer.save(verbosity=0)
                    with tenant_context(customer):
                        for n in range(10):
                            get_queue("plain").send(f"{name} {n}")
                        with transaction.atomic():
                            get_queue("plain").send("rolled back")
                            transaction.set_rollback(True)""",
            "look.py": """
                from django.contrib.auth.models import Group
                from django.db import connection
                from django_tenants.utils import schema_context

                kinds = ("plain", "atomic", "timed", "async")
                for name in ("acme", "zenith"):
                    with schema_context(name):
                        found = sorted(Group.objects.values_list("name", flat=True))
                        assert found == sorted(f"{k} {name} {n}" for k in kinds for n in range(10)), found
                with connection.cursor() as cursor:
                    cursor.execute("SELECT DISTINCT schemaname FROM pg_tables WHERE tablename ~ 'plaxqueue'")
                    assert cursor.fetchall() == [("public",)]""",
        }
    )
    manage("makemigrations", "shop")
    manage("migrate_schemas", "--shared")
    manage("shell", "--command", "import send")
    manage("runqueueworker", "--burst")
    manage("shell", "--command", "import look")


@pytest.mark.slow
@pytest.mark.skipif(
    sys.version_info >= (3, 15), reason="django-configurations 2.5 cannot load settings there"
)
def test_a_worker_on_django_configurations(database, project):
    manage = project(
        {
            "manage.py": """
                import os

                if __name__ == "__main__":
                    os.environ.setdefault("DJANGO_CONFIGURATION", "Production")
                    from configurations.management import execute_from_command_line

                    execute_from_command_line()""",
            "mysite/settings.py": f"""
                from configurations import Configuration

                class Production(Configuration):
                    SECRET_KEY = "for tests only"
                    DATABASES = {{"default": {database_entry(database)}}}
                    INSTALLED_APPS = ["django_plaxqueue", "shop"]
                    GREETING = "Welcome from production"

                class Staging(Production):
                    GREETING = "Welcome from staging"
                """,
            "shop/queues.py": """
                from django.conf import settings
                from django_plaxqueue import handler

                @handler("plain")
                def plain(job):
                    print(settings.GREETING, "plain")

                @handler("timed", timeout="1m")
                def timed(job):
                    print(settings.GREETING, "timed")""",
        }
    )
    manage("migrate")
    for name in ("plain", "timed"):
        manage("plaxqueue", "send", name, "1")
    printed = manage("runqueueworker", "--burst", "--configuration", "Staging")
    assert {"Welcome from staging plain", "Welcome from staging timed"} <= set(printed.splitlines())
