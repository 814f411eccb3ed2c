"""A site that reports to Sentry."""

import django
import sentry_sdk
from django.core.management import call_command
from django.db import connections, transaction

from django_plaxqueue import get_queue
from django_plaxqueue.store.db.connections import dedicated, reconnect
from tests.client.helpers import sql

django.setup()
call_command("migrate", "django_plaxqueue", verbosity=0)
crumbs = []
sentry_sdk.init(before_breadcrumb=lambda crumb, hint: crumbs.append(crumb["message"]))

connections["default"].close()
own = connections["default"] = dedicated("default")
reconnect(own)
crumbs.clear()
emails = get_queue("emails")
with transaction.atomic():
    emails.send(1)
emails.receive()[0].ack()
sql("SELECT 'through the cursor'")
assert crumbs == ["SELECT 'through the cursor'"], crumbs
own.close()
