"""Form fields that use the client's own checks, so that an error stands at its field. Values stay text."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import conf
from django_plaxqueue.admin.scoped import split_queue
from django_plaxqueue.errors import PlaxQueueError
from django_plaxqueue.values import bodies, durations, limits, scalars

NAME_HELP = _("Letters, digits, - and _.")


class CheckedField(forms.CharField):
    """`check` gets the text and the field's label. Left empty, the value is None."""

    #: In place of the check's own message, where that would name an argument and not the field.
    message: Any = None

    def __init__(self, check: Callable[[str, str], object], **options: Any) -> None:
        super().__init__(empty_value=None, **options)
        self.check = check

    def validate(self, value: Any) -> None:
        super().validate(value)
        try:
            if value is not None:
                self.check(value, str(self.label))
        except PlaxQueueError as error:
            raise ValidationError(self.message or str(error), "invalid") from None


class NameField(CheckedField):
    message = _("Use only ASCII letters, digits, - and _, and at most 80 of them.")

    def __init__(self, **options: Any) -> None:
        super().__init__(scalars.name, **options)


class QueueField(CheckedField):
    message = _("Give a queue's name, which has only ASCII letters, digits, - and _.")

    def __init__(self, **options: Any) -> None:
        super().__init__(lambda text, _label: split_queue(text), **options)


class DurationField(CheckedField):
    def __init__(self, *, positive: bool = False, **options: Any) -> None:
        super().__init__(lambda text, label: durations.seconds(text, label, positive=positive), **options)


class RateField(CheckedField):
    message = _("Give a count and a duration, such as 100/1m.")

    def __init__(self, **options: Any) -> None:
        super().__init__(lambda text, _label: limits.parse_rate(text), **options)


class JSONField(CheckedField):
    def __init__(self, *, rows: int = 3, **options: Any) -> None:
        super().__init__(_check_json, widget=forms.Textarea({"rows": rows, "spellcheck": "false"}), **options)


def _check_json(text: str, _label: str) -> None:
    bodies.encode(bodies.decode(text, "value"), conf.settings().max_body_bytes, "value")
