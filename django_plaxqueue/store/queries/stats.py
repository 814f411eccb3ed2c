"""The former name of metrics.py."""

from django_plaxqueue.store.queries.metrics import Totals as Totals
