"""Setting a scene, and using the screens as a person would."""

import re
from datetime import timedelta
from html import unescape
from urllib.parse import urlencode

from django.db.models import F
from django.urls import reverse
from django.utils import timezone
from django.utils.html import strip_tags

from django_plaxqueue import __version__, create_primitive, get_queue, models, schedule
from django_plaxqueue.client import declarations
from django_plaxqueue.client.saved_schedules import save_schedule
from django_plaxqueue.client.tokens import create_token


def url(screen, /, *args, **params):
    return f"{reverse(f'admin:django_plaxqueue_{screen}', args=args)}?{urlencode(params, doseq=True)}"


def text(response):
    return " ".join(unescape(strip_tags(response.text)).split())


def plan(response):
    return unescape(re.search(r'name="plan" value="([^"]+)"', response.text)[1])


def links(response):
    return [unescape(href) for href in re.findall(r'<a [^>]*href="([^"]+)"', response.text)]


class Operator:
    def __init__(self, client):
        self.client = client

    def open(self, screen, /, *args, **params):
        response = self.client.get(url(screen, *args, **params))
        assert response.status_code == 200, text(response)
        return response

    def read(self, screen, /, *args, **params):
        return text(self.open(screen, *args, **params))

    def confirm(self, page, **data):
        """Press the button of a confirmation, or of a progress page."""
        return self.client.post(page.wsgi_request.get_full_path(), {"plan": plan(page), **data}, follow=True)

    def do(self, screen, data=None, /, **params):
        return text(self.confirm(self.open(screen, **params), **(data or {})))

    def listed(self, screen="job_changelist", **params):
        """The ids of all rows, from page to page."""
        page, ids = self.open(screen, **params), []
        while True:
            ids += [row.id for row, _ in page.context["rows"]]
            if not page.context["after"]:
                return ids
            page = self.open(screen, **params, after=page.context["after"])


def finish(queue, how, *args, count=1, body=None, task=None, **options):
    """Send jobs, receive them and settle them. Return their ids."""
    queue = get_queue(queue) if isinstance(queue, str) else queue
    ids = []
    for n in range(count):
        ids.append(queue.send({"n": n} if body is None else body, **{"priority": 100, **options}).id)
        [job] = queue.receive()
        getattr(job, how)(*args)
    if task:
        models.Job.objects.filter(id__in=ids).update(task=task, is_task=True)
    return ids


def kill(queue="emails", error=None, **options):
    return finish(queue, "dead_letter", error or TimeoutError("too slow"), **options)


def statuses(using="default"):
    return dict(models.Job.objects.using(using).values_list("id", "status"))


def age(model, minutes, *fields, **filters):
    model.objects.filter(**filters).update(**{name: F(name) - timedelta(minutes=minutes) for name in fields})


def add_worker(name="web-1:42", queues=("emails",), **fields):
    defaults = {"host": "web-1", "pid": 42, "version": __version__, "any_task": False, "stopping": False}
    defaults |= {"processes": 2, "concurrency": 4, "running": [], "group": "default", "primitive": "default"}
    return models.Worker.objects.create(name=name, queues=list(queues), **defaults | fields)


def add_schedule(name="nightly", minutes=60, **fields):
    """One that is due in so many minutes."""
    schedule(name, every="1h", queue="reports", body={})
    _, definition = declarations.declared.pop().define()
    next_at = timezone.now() + timedelta(minutes=minutes)
    return models.Schedule.objects.create(
        name=name, definition=definition, module="x", next_at=next_at, **fields
    )


#: What the actions whose form has required fields are given.
TYPED = {
    "job_event": {"name": "go"},
    "job_mend": {"body": "1"},
    "overview_limits": {"max_in_flight": "3"},
    "primitive_create": {"group": "team", "name": "new"},
    "primitive_fork": {"group": "team", "name": "copy"},
    "primitive_remove": {"name": "jobs"},
    "schedule_create": {"name": "new", "every": "1h", "queue": "emails", "missed": "one"},
    "schedule_edit": {"every": "2h", "cron": "", "timezone": "", "queue": "emails", "missed": "one"},
    "subscription_create": {"topic": "new", "group": "default", "primitive": "default", "queue": "emails"},
    "token_create": {"group": "team", "name": "new", "scopes": "read"},
}


def noise(count):
    """Entries such as workers write."""
    entries = (models.AuditEntry(actor="worker:w", action="ack", job_ids=[0]) for _ in range(count))
    models.AuditEntry.objects.bulk_create(entries)


def scene(suffix="", count=1):
    """Something on every screen. It returns, for each screen, the arguments and parameters of a URL."""
    name = f"emails{suffix}"
    queue = get_queue(name)
    dead, done = kill(queue, count=count, task="gone.send"), finish(queue, "ack", {"ok": 1}, count=count)
    finish(queue, "archive", count=count)
    running = queue.send("running").id
    queue.receive()[0].progress(1, 4, "resizing")
    ready = [queue.send(n, concurrency_key="k").id for n in range(count)]
    models.Step.objects.create(
        job_id=dead[0], name=f"charge{suffix}", kind="step", finished_at=timezone.now()
    )
    queue.send("later", delay="1h")
    jobs = create_primitive(f"jobs{suffix}", group="team")
    jobs.queue("inbox").send(1)
    jobs.snapshot("before")
    jobs.topics.subscribe("news", "inbox")
    token, _ = create_token(f"ci{suffix}")
    add_worker(f"worker{suffix}", running=[running, *done])
    add_schedule(f"nightly{suffix}")
    save_schedule(f"weekly{suffix}", cron="@weekly", queue=name)
    of_queue, of_primitive = {"queue": name}, {"id": jobs.id}
    params = {
        **dict.fromkeys(["overview_queue", "overview_hold", "overview_limits"], of_queue),
        **{f"job_{verb}": {"id": ready} for verb in ("cancel", "discard")},
        "job_event": {"id": ready[0]},
        "job_mend": {"id": dead[0]},
        "job_purge": {"older_than": "0s"},
        "archivedjob_replay": {"id": models.ArchivedJob.objects.latest("id").id},
        **{f"primitive_{verb}": of_primitive for verb in ("pause", "fork", "remove")},
        "snapshot_create": of_primitive,
        **{f"snapshot_{verb}": {**of_primitive, "name": "before"} for verb in ("restore", "remove")},
        "subscription_remove": {**of_primitive, "topic": "news", "name": "inbox"},
        **{f"schedule_{verb}": {"name": f"nightly{suffix}"} for verb in ("pause", "run")},
        **{f"schedule_{verb}": {"name": f"weekly{suffix}"} for verb in ("edit", "remove")},
        "token_revoke": {"id": token.id},
    }
    held = get_queue(f"held{suffix}")
    held.hold()
    paused = create_primitive(f"paused{suffix}", group="team")
    paused.pause()
    add_schedule(f"paused{suffix}", paused=True)
    params |= {
        "overview_release": {"queue": held.name},
        "primitive_resume": {"id": paused.id},
        "schedule_resume": {"name": f"paused{suffix}"},
    }
    models.Sample.objects.create(queue=name, task="gone.send", outcome="done", count=1, waits=[1], runs=[2])
    return lambda screen: url(screen, *(dead[:1] if screen == "job_change" else ()), **params.get(screen, {}))
