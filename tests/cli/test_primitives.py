import pytest

from django_plaxqueue import Message, create_primitive, get_primitive, list_primitives
from django_plaxqueue.models import Job


@pytest.fixture
def jobs(db):
    jobs = create_primitive("jobs", group="g")
    jobs.queue("mail").send_batch(Message(n) for n in range(3))
    return jobs


def test_create_prints_the_id_alone_and_list_shows_it(cli):
    printed = cli("primitive create jobs --group g")
    made = get_primitive("jobs", group="g")
    assert printed == f"{made.id}\n"
    assert cli.error("primitive create jobs --group g").startswith("already_exists: ")
    assert cli.json("primitive create jobs")["group"] == "default"
    assert [row["group"] for row in cli.json("primitive list")] == ["default", "default", "g"]
    assert cli("primitive list --group g").splitlines() == [
        f"{'ID':36}  GROUP  NAME  PAUSED  CREATED AT",
        f"{made.id}  g      jobs  no      {made.created_at:%Y-%m-%d %H:%M:%S}",
    ]


def test_a_primitive_is_given_by_name_or_by_id(cli, jobs):
    for words in ("jobs --group g", f"{jobs.id}", f"{jobs.id} --group g"):
        assert cli.json(f"queues --primitive {words}")[0]["ready"] == 3
    for words in ("jobs", f"{jobs.id} --group other"):
        assert cli.error(f"queues --primitive {words}").startswith("not_found: ")
    assert cli.error("queues --primitive ''").startswith("invalid_argument: ")
    create_primitive(str(jobs.id))
    assert cli.json(f"queues --primitive {jobs.id}") == []


def test_pause_and_resume(cli, jobs):
    assert cli.json("primitive pause jobs --group g")["paused"] is True
    assert cli.error("send mail 1 --primitive jobs --group g").startswith("paused: ")
    assert cli.run("queues --primitive jobs --group g").err == "g/jobs is paused.\n"
    cli("primitive resume jobs --group g")
    cli("send mail 1 --primitive jobs --group g")


def test_a_restore_says_what_it_will_do(cli, jobs):
    name = cli("primitive snapshot jobs --group g").strip()
    assert [(s["name"], s["job_count"]) for s in cli.json("primitive snapshots jobs --group g")] == [
        (name, 3)
    ]
    jobs.queue("mail").take(2)
    jobs.queue("mail").send(3)
    result = cli.run(f"primitive restore jobs {name} --group g", stdin=b"yes\n")
    assert "It drops 1 newer job, and 2 finished jobs will run again." in result.err
    assert result.out == "Restored 3 jobs.\n"
    assert jobs.count().visible == 3


def test_fork_prints_the_copys_id(cli, jobs):
    copy = get_primitive(id=cli("primitive fork jobs copy --group g --to-group staging").strip())
    assert (copy.group, copy.name, copy.count().visible) == ("staging", "copy", 3)
    assert cli.json("primitive fork jobs copy --group g")["group"] == "g"


@pytest.mark.parametrize(
    "line",
    [
        "primitive delete jobs",
        "primitive restore jobs s",
        "primitive delete-snapshot jobs s",
        "purge mail dead --primitive jobs",
        "discard mail --all-dead --primitive jobs",
        "discard mail {id} --primitive jobs",
    ],
)
def test_what_destroys_data_asks_first(cli, jobs, line):
    def state():
        return list(Job.objects.order_by("id").values()), len(list_primitives()) > 1 and jobs.snapshots()

    jobs.snapshot("s")
    [job] = jobs.queue("mail").receive()
    job.dead_letter("no")
    line, before = f"{line.format(id=job.id)} --group g", state()
    for answer in (b"no\n", b"\n"):
        assert cli.error(line, stdin=answer) == "Nothing was changed."
    assert "pass --noinput" in cli.error(line)
    assert state() == before
    assert cli.json(f"{line} --noinput")
    assert state() != before


def test_the_default_primitive_is_refused_without_a_question(cli):
    assert cli.error("primitive delete default").startswith("invalid_argument: ")


def test_topics(cli, jobs):
    assert cli("topic subscribe news inbox --primitive jobs --group g") == "Subscribed.\n"
    assert cli.json("topic subscribe news inbox --primitive jobs --group g") == {"changed": False}
    assert cli.json("topic list --primitive jobs --group g") == [{"topic": "news", "queue": "inbox"}]
    assert cli("""topic publish news '{"pr": 1}' --priority 4""") == "Delivered to 1 queue.\n"
    [job] = jobs.queue("inbox").jobs().data
    assert (job.body["body"], job.priority) == ({"pr": 1}, 4)
    cli("topic unsubscribe news inbox --primitive jobs --group g")
    assert cli.json("topic publish news 1") == {"delivered": 0}


@pytest.mark.django_db(databases=["default", "other"])
def test_another_database(cli):
    cli("primitive create jobs --database other")
    cli("send mail --file - --primitive jobs --database other", stdin=b"1\n")
    assert cli.error("send mail --file - --primitive jobs --database other", stdin=b"2\n" * 20_000 + b"x")
    assert get_primitive("jobs", using="other").count().visible == 1
    assert len(list_primitives()) == 1
    assert "'nowhere' doesn't exist" in cli.error("queues --database nowhere")
