"""hears_runs() reads attributes that Django and logging do not document. These fail if those change."""

import logging

import pytest
from django.utils.log import RequireDebugTrue

from django_plaxqueue import drain
from django_plaxqueue.backend import PlaxQueueBackend, results
from django_plaxqueue.backend.framework import signals
from django_plaxqueue.backend.listeners import hears_runs
from tests.tasks.declared import echo
from tests.tasks.site import run_in_site

pytestmark = pytest.mark.django_db


@pytest.fixture
def log(monkeypatch, caplog):
    """The only handler of the framework's logger, with the records that it kept."""
    handler = logging.Handler(logging.ERROR)
    handler.records = []
    handler.emit = handler.records.append
    caplog.set_level(logging.INFO, signals.logger.name)
    monkeypatch.setattr(signals.logger, "handlers", [handler])
    monkeypatch.setattr(signals.logger, "parent", None)
    return handler


@pytest.mark.parametrize("signal", [signals.task_started, signals.task_finished], ids=["started", "finished"])
@pytest.mark.parametrize("options", [{}, {"sender": PlaxQueueBackend}, {"weak": False, "dispatch_uid": "x"}])
def test_a_receiver_is_noticed_as_soon_as_it_connects(signal, options, log):
    def receive(**kwargs):
        pass

    result = echo.enqueue()
    assert (len(signal.send(PlaxQueueBackend, task_result=result)), hears_runs()) == (1, False)
    signal.connect(receive, **options)
    try:
        assert (len(signal.send(PlaxQueueBackend, task_result=result)), hears_runs()) == (2, True)
    finally:
        signal.disconnect(receive, options.get("sender"), options.get("dispatch_uid"))
    assert not hears_runs()


@pytest.mark.parametrize("level", [logging.NOTSET, logging.INFO, logging.WARNING])
@pytest.mark.parametrize("needs_debug", [False, True])
@pytest.mark.parametrize("debug", [False, True])
def test_it_agrees_with_what_logging_keeps(level, needs_debug, debug, log, settings):
    settings.DEBUG = debug
    log.setLevel(level)
    if needs_debug:
        log.addFilter(RequireDebugTrue())
    signals.task_started.send(PlaxQueueBackend, task_result=echo.enqueue())
    assert hears_runs() == bool(log.records)


@pytest.mark.parametrize("propagate", [False, True])
def test_a_parents_handler_counts(propagate, log, monkeypatch):
    signals.logger.removeHandler(log)
    signals.logger.parent = logging.Logger("parent")
    signals.logger.parent.addHandler(log)
    log.setLevel(logging.INFO)
    monkeypatch.setattr(signals.logger, "propagate", propagate)
    signals.task_started.send(PlaxQueueBackend, task_result=echo.enqueue())
    assert hears_runs() == bool(log.records) == propagate


def test_no_result_is_built_while_nothing_listens(log, monkeypatch):
    echo.enqueue()
    monkeypatch.setattr(results, "from_record", None)
    assert drain().done == 1


def test_nothing_listens_on_a_site_with_djangos_default_logging(site_env):
    code = (
        "import django; django.setup()\n"
        "from django_plaxqueue.backend.listeners import hears_runs\n"
        "assert not hears_runs()"
    )
    run_in_site(code, site_env)


@pytest.mark.parametrize("level", [logging.DEBUG, logging.INFO])
def test_an_enqueue_is_logged_where_the_framework_would_log_it(level, log):
    log.setLevel(level)
    signals.logger.setLevel(level)
    echo.enqueue()
    assert len(log.records) == (level == logging.DEBUG)
