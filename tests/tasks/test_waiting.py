import time

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from django_plaxqueue import await_result, drain, get_queue, wait_result
from django_plaxqueue.backend.framework import InvalidTask, TaskResultDoesNotExist
from django_plaxqueue.errors import InvalidArgument
from tests.tasks import declared
from tests.tasks.declared import echo, fail
from tests.tasks.site import run_in_site

pytestmark = pytest.mark.django_db(transaction=True)
either_form = pytest.mark.parametrize(
    "wait", [wait_result, async_to_sync(await_result)], ids=["sync", "async"]
)


def test_it_returns_what_a_worker_made_of_the_task(start_worker):
    good, bad = echo.enqueue(1), fail.enqueue("value")
    start_worker(imports=[declared.__name__])
    assert wait_result(good, timeout="1m") is good
    assert good.return_value == [[1], {}]
    assert async_to_sync(await_result)(bad, timeout=None).status == "FAILED"


@either_form
@pytest.mark.parametrize(("timeout", "seconds"), [(0, 0), ("50ms", 0.05)])
def test_it_times_out(wait, timeout, seconds):
    result, start = echo.enqueue(), time.monotonic()
    with pytest.raises(TimeoutError, match="echo is still READY"):
        wait(result, timeout=timeout)
    assert seconds <= time.monotonic() - start < 5


@either_form
def test_inside_a_transaction_only_a_finished_result_is_returned(wait):
    with transaction.atomic():
        result = echo.enqueue()
        with pytest.raises(RuntimeError, match="inside a transaction"):
            wait(result, timeout="1h")
    drain()
    with transaction.atomic():
        assert wait(result).is_finished


@either_form
def test_a_job_that_is_gone(wait):
    result = echo.enqueue()
    get_queue("default").discard(result.id)
    with pytest.raises(TaskResultDoesNotExist):
        wait(result)


@either_form
def test_bad_arguments(wait):
    result = echo.enqueue()
    with pytest.raises(InvalidArgument, match="timeout needs a unit"):
        wait(result, timeout=2)
    with pytest.raises(InvalidArgument, match="result must be"):
        wait(result.id)


def test_under_djangos_own_backends(settings):
    package = InvalidTask.__module__.rpartition(".")[0]
    settings.TASKS = {"default": {"BACKEND": f"{package}.backends.immediate.ImmediateBackend"}}
    assert wait_result(echo.enqueue(1)).return_value == [[1], {}]


def test_waiting_requests_hold_no_connections(site_env):
    """Each wait has a context of its own, as a request under ASGI does."""
    code = """
import asyncio, contextlib, django
django.setup()
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connection
from django_plaxqueue import await_result, enqueue_many
from tests.tasks.declared import echo

async def request(result):
    async with ThreadSensitiveContext():
        with contextlib.suppress(TimeoutError):
            await await_result(result, timeout="30ms")
        return await sync_to_async(lambda: connection.connection)()

async def requests(results):
    return await asyncio.gather(*map(request, results))

assert asyncio.run(requests(enqueue_many(echo, [[]] * 20))) == [None] * 20
"""
    run_in_site(code, site_env)
