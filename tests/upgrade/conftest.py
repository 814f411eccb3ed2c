import pytest
from django.core.management import call_command


def migrate(*target):
    call_command("migrate", "django_plaxqueue", *target, verbosity=0)


@pytest.fixture
def first_schema(transactional_db):
    migrate("0001")
    yield
    migrate()
