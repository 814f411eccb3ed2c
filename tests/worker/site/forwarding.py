"""A handler of each kind that sends a job on, and names no tenant."""

from django_plaxqueue import get_queue, handler

QUEUES = {"sync": {}, "isolated": {"timeout": "1h"}, "atomic": {"atomic": True}}
onward = get_queue("onward")

for name, options in QUEUES.items():
    handler(name, **options)(lambda job: onward.send(job.tenant).id)


@handler("async")
async def forward(job):
    await onward.asend(job.tenant)
