"""How the admin's templates write links, numbers, times and JSON."""

import json
import re
import time
from datetime import datetime
from typing import Any

from django import template
from django.template import Context
from django.utils import dateformat, timezone
from django.utils.formats import number_format
from django.utils.html import conditional_escape, escape, format_html, format_html_join
from django.utils.safestring import mark_safe
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue.masking import redact
from django_plaxqueue.values import tracebacks

register = template.Library()

STATUSES = {
    "ready": _("Ready"),
    "delayed": _("Delayed"),
    "waiting": _("Waiting"),
    "leased": _("Leased"),
    "dead": _("Dead"),
    "done": _("Done"),
}
#: Each unit's length, and the time from which the next one is used.
UNITS = [(0.001, 1, _("%s ms")), (1, 60, _("%s s")), (60, 3600, _("%s min")), (3600, 172_800, _("%s h"))]
_JSON_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<key>:)?|(?P<literal>[\w.+-]+)')


@register.simple_tag(takes_context=True)
def link(context: Context, name: str, pk: int | None = None, /, **params: Any) -> Any:
    return context["screen"].link(name, pk, **params)


@register.simple_tag(takes_context=True)
def here(context: Context, **changes: Any) -> Any:
    return context["screen"].here(**changes)


@register.simple_tag(takes_context=True)
def anchor(context: Context, screen: str, text: Any, pk: int | None = None, /, **params: Any) -> str:
    """A link to a screen. Those who may not use it get the text alone."""
    current = context["screen"]
    if not current.permitted(screen):
        return conditional_escape(text)
    return format_html('<a href="{}">{}</a>', current.link(screen, pk, **params), text)


@register.simple_tag(takes_context=True)
def action(context: Context, screen: str, /, label: str = "", submit: bool = False, **params: Any) -> str:
    """A button that leads to a screen, for those who may use it. With `submit` it takes the ticked rows.

    An action returns to this page, with its filters, unless `back` is None.
    """
    current = context["screen"]
    if not (target := current.permitted(screen)):
        return ""
    if target.permission and not submit:
        params.setdefault("back", current.request.get_full_path())
    tag = '<button class="{}" formaction="{}">{}</button>' if submit else '<a class="{}" href="{}">{}</a>'
    style = "pq-button pq-danger" if target.destructive else "pq-button"
    return format_html(tag, style, current.link(screen, **params), label or target.label)


@register.simple_tag(takes_context=True)
def other_filters(context: Context, *own: str) -> str:
    """Hidden inputs that make a search form keep the URL's parameters, apart from its own."""
    given = context["screen"].request.GET.items()
    kept = ((name, value) for name, value in given if name not in (*own, "page", "after"))
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', kept)


@register.filter
def number(count: int, cap: int | None = None) -> str:
    text = number_format(count, use_l10n=True, force_grouping=True) if count >= 1000 else str(count)
    return f"{text}+" if count == cap else text


@register.filter
def duration(seconds: float | None) -> str:
    if seconds is None:
        return "\N{EN DASH}"
    size, unit = next(((size, unit) for size, end, unit in UNITS if seconds < end), (86_400, _("%s days")))
    count = seconds / size
    return str(unit % (f"{count:.0f}" if count >= 9.5 else f"{count:.2g}"))


@register.filter
def local(moment: datetime, format: str) -> str:
    return dateformat.format(timezone.localtime(moment) if timezone.is_aware(moment) else moment, format)


@register.filter
def in_own_zone(moment: datetime) -> str:
    """Not converted to the viewer's time zone, as the `date` filter would do."""
    return dateformat.format(moment, "D j M Y, H:i:s T")


@register.filter
def when(moment: datetime | str | None, exact: bool = False) -> str:
    """How long ago or ahead, with the exact time on hover or beside it."""
    if not moment:
        return "\N{EN DASH}"
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    ago = round(time.time() - moment.timestamp())
    text = gettext("%s ago") if ago > 0 else gettext("in %s")
    seconds = abs(ago) if abs(ago) < 60 else abs(ago) // 60 * 60
    relative = text % duration(seconds) if ago else gettext("now")
    full = f"{timezone.localtime(moment) if timezone.is_aware(moment) else moment:%Y-%m-%d %H:%M:%S %Z}"
    html = (
        '<time datetime="{0}">{1}</time> <small>{2}</small>'
        if exact
        else '<time datetime="{0}" title="{1}">{2}</time>'
    )
    return format_html(html, moment.isoformat(), full, relative)


@register.filter
def status(job: Any) -> str:
    name = job.status
    if name == "ready" and job.waiting_for:
        name = "waiting"
    elif name == "ready" and job.run_at.timestamp() > time.time() + 1:
        name = "delayed"
    return format_html('<span class="pq-badge pq-{}">{}</span>', name, STATUSES[name])


register.filter("error_line", tracebacks.of_job)
register.filter("exception_line", tracebacks.summary)
register.filter("class_name", tracebacks.class_name)
register.filter("redacted", redact)


def pretty(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=str)


@register.filter
def preview(value: Any) -> str:
    return pretty(value, None)[:160]


@register.filter
def highlighted(value: Any) -> str:
    def mark(token: re.Match[str]) -> str:
        return f'<span class="pq-{token.lastgroup}">{escape(token[0])}</span>'

    # Between the tokens there is only JSON's punctuation.
    return mark_safe(_JSON_TOKEN.sub(mark, pretty(value)))
