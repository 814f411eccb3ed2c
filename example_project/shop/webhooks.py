"""Webhooks to the merchants who sell here. Each is a tenant, so one who floods delays no other."""

from django_plaxqueue import Message, ReceivedJob, get_queue, handler, schedule
from example_project.shop import services

MERCHANTS = ("acorn-books", "bolt-bikes", "cedar-tea")
#: It uploads its whole catalogue again and again, and each item is a webhook.
FLOODER = "mega-mart"
CATALOGUE_SIZE = 300

webhooks = get_queue("webhooks")  # The settings let each merchant's server have two calls at once.


@handler(webhooks)
def deliver(job: ReceivedJob) -> None:
    services.call_merchant(job.tenant, job.body)


@handler("stock-checks")
def report_stock(job: ReceivedJob) -> None:
    webhooks.send_batch(Message({"event": "stock.checked"}, tenant=merchant) for merchant in MERCHANTS)


@handler("catalogue-imports")
def import_catalogue(job: ReceivedJob) -> None:
    """These webhooks name no tenant, so they have this job's. The keys keep the backlog from growing."""
    webhooks.send_batch(
        Message({"event": "item.updated", "item": item}, dedupe_key=f"{job.tenant}-{item}")
        for item in range(CATALOGUE_SIZE)
    )


schedule("stock-checks", every="3s", queue="stock-checks", body={})
schedule("catalogue-import", every="10s", queue="catalogue-imports", body={}, tenant=FLOODER)
