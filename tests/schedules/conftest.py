import pytest

from django_plaxqueue.client import declarations, schedules


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    """Each test starts as a process that has declared and offered nothing."""
    monkeypatch.setattr(declarations, "declared", [])
    monkeypatch.setattr(schedules, "_offered", {})
