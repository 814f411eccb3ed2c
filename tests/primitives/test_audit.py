import pytest
from django.utils import timezone

from django_plaxqueue import acting_as, audit_entries, create_primitive, get_primitive, get_queue

pytestmark = pytest.mark.django_db


def test_each_change_has_one_entry_with_counts_and_no_body():
    with acting_as("sam"):
        jobs = create_primitive("jobs", group="g")
        for _ in range(2):
            jobs.topics.subscribe("news", "inbox")
        jobs.topics.publish("news", "secret")
        [job] = jobs.queue("inbox").jobs().data
        for change in (jobs.pause, jobs.pause, jobs.resume, jobs.resume, get_primitive().resume):
            change()
        jobs.snapshot("s")
        jobs.topics.publish("nobody-listens", "secret")
        jobs.restore("s")
        jobs.delete_snapshot("s")
        for _ in range(2):
            jobs.topics.unsubscribe("news", "inbox")
        copy = jobs.fork("copy")
        jobs.delete()
    entries = audit_entries().data[::-1]
    assert {entry.actor for entry in entries} == {"sam"}
    assert [(e.action, e.primitive_id, e.queue, e.job_ids, e.detail) for e in entries] == [
        ("create", jobs.id, None, [], {"group": "g", "name": "jobs"}),
        ("subscribe", jobs.id, "inbox", [], {"topic": "news"}),
        ("publish", jobs.id, "inbox", [job.id], {"topic": "news", "source": str(jobs.id)}),
        ("pause", jobs.id, None, [], None),
        ("resume", jobs.id, None, [], None),
        ("snapshot", jobs.id, None, [], {"snapshot": "s", "count": 1}),
        ("restore", jobs.id, None, [], {"snapshot": "s", "count": 1, "replaced": 1}),
        ("delete_snapshot", jobs.id, None, [], {"snapshot": "s"}),
        ("unsubscribe", jobs.id, "inbox", [], {"topic": "news"}),
        ("create", copy.id, None, [], {"group": "g", "name": "copy"}),
        ("fork", copy.id, None, [], {"source": str(jobs.id), "count": 1}),
        ("delete_primitive", jobs.id, None, [], {"group": "g", "name": "jobs", "count": 1}),
    ]


def test_filters_and_paging(jobs):
    def found(**filters):
        return [(entry.action, entry.queue) for entry in audit_entries(**filters).data]

    first = jobs.queue("a").send(1)
    get_queue("b").send(2)
    middle = timezone.now()
    with acting_as("sam"):
        jobs.queue("a").take()

    assert found(job_id=first.id) == found(queue="a") == [("take", "a"), ("send", "a")]
    assert found(primitive_id=jobs.id) == found(group="agent-42") == [*found(queue="a"), ("create", None)]
    assert found(group="default") == [("send", "b")]
    assert found(action="send") == [("send", "b"), ("send", "a")]
    assert found(actor="sam") == found(since=middle) == [("take", "a")]
    assert found(actor="sam\0") == found(group="nobody") == []
    page = audit_entries(limit=2)
    last = audit_entries(limit=2, after=page.next)
    assert (page.data + last.data, last.next) == (audit_entries().data, None)


@pytest.mark.parametrize(("limit", "sizes"), [(50, [0, 2, 1]), (1, [0, 1, 1, 1])])
def test_a_bounded_scan_misses_nothing(limit, sizes):
    assert audit_entries(scan=3).next is None
    get_queue("rare").send(1)
    since = timezone.now()
    for name in ("rare", "rare", "common", "rare", "common", "common", "common"):
        get_queue(name).send(1)
    filters = {"queue": "rare", "since": since}
    pages = [audit_entries(**filters, scan=3, limit=limit)]
    while pages[-1].next:
        pages.append(audit_entries(**filters, scan=3, limit=limit, after=pages[-1].next))
    assert [len(page.data) for page in pages] == sizes
    assert [entry for page in pages for entry in page.data] == audit_entries(**filters).data
