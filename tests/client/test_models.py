"""A site may query the tables with the ORM."""

import pytest

from django_plaxqueue.models import Job


@pytest.mark.parametrize(
    "lookup",
    [
        {"body__user": 7},
        {"body__user__gt": 6},
        {"body": {"tags": ["a"], "user": 7}},
        {"body__contains": {"tags": ["a"]}},
        {"body__has_key": "tags"},
        {"body__tags__0": "a"},
        {"meta__tenant": "acme"},
        {"meta__isnull": False},
    ],
    ids=str,
)
def test_json_lookups_find_the_job(queue, lookup):
    queue.send({"user": 1})
    sent = queue.send({"user": 7, "tags": ["a"]}, meta={"tenant": "acme"})
    assert [job.id for job in Job.objects.filter(**lookup)] == [sent.id]
