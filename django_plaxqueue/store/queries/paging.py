"""Reading one page of ids along indexes, from where a cursor says that the last page ended."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.queries.filters import QUEUE_MATCHES, JobFilter
from django_plaxqueue.store.queries.scopes import IN_QUEUE, JOBS, RANKS, SCOPE, read_by_index
from django_plaxqueue.values.records import Page
from django_plaxqueue.values.scalars import PRIORITIES

#: For each type of column, how a cursor spells a value. No spelling has an underscore in it.
_SPELLING = {
    "bigint": "{}::text",
    "int": "(-{})::text",  # The only such column is the rank, which is spelled as the priority.
    "timestamptz": "(extract(epoch FROM {}) * 1000000)::bigint::text",
    "text": "encode(convert_to({}, 'UTF8'), 'hex')",
}


class Source(NamedTuple):
    """Rows that are read with one index scan for each queue."""

    #: A query for the queues. Its row is `listed` in the conditions.
    queues: str
    where: str
    #: Conditions that together give the rows after the cursor, where a row comparison could not use
    #: the index. {0}, {1} and so on are the cursor's values.
    resume: tuple[str, ...] = ()
    table: str = JOBS
    #: A column that is NULL in all of the rows, and comes before the section's order in their index.
    null_column: str | None = None


class Section(NamedTuple):
    """Sources that are merged into one order. A listing is one section after another."""

    #: Each column and its type, in the order of sorting. The last is the id.
    order: dict[str, str]
    sources: Sequence[Source]
    descending: bool = False


def page(wanted: JobFilter, sections: Sequence[Section], limit: int, after: object) -> Page[int]:
    """A cursor is the last row's values, after its section's number if there are several."""
    numbered = len(sections) > 1
    start, key = (0, []) if after is None else _parse(after, sections, numbered)
    selects = [
        _select(number, section, resume=bool(key) and number == start, of_tenant=wanted.tenant is not None)
        for number, section in enumerate(sections)
        if number >= start
    ]
    # The sections run in turn, and the later ones not at all once the page is full.
    sql = f"WITH {SCOPE}, {RANKS} SELECT * FROM ({' UNION ALL '.join(selects)}) AS found LIMIT %(limit)s"
    params = wanted.params(limit=limit + 1, **{f"key{n}": value for n, value in enumerate(key)})
    rows = read_by_index(wanted.scope.using, sql, params)
    ids = [int(values[-1]) for _, values in rows[:limit]]
    if len(rows) <= limit:
        return Page(ids, None)
    number, values = rows[limit - 1]
    return Page(ids, "_".join([str(number), *values] if numbered else values))


def _select(number: int, section: Section, *, resume: bool, of_tenant: bool) -> str:
    types = list(section.order.values())
    names = [f"key{n}" for n in range(len(types))]
    values = [f"%({name})s::{type}" for name, type in zip(names, types, strict=True)]
    columns = ", ".join(section.order)
    past = f"({columns}) {'<' if section.descending else '>'} ({', '.join(values)})"
    order = ", ".join(f"{name} {'DESC' if section.descending else 'ASC'}" for name in names)
    aliased = ", ".join(f"{column} AS {name}" for column, name in zip(section.order, names, strict=True))
    tenant = "AND tenant = %(tenant)s::text" if of_tenant else ""
    scans = [
        f"""SELECT job.* FROM ({source.queues}) AS listed, LATERAL (
            SELECT {aliased} FROM {source.table} AS job
            WHERE {IN_QUEUE} AND {source.where} AND {condition.format(*values)} {tenant}
            ORDER BY {", ".join(filter(None, (source.null_column, order)))}
            LIMIT (SELECT %(limit)s::int)
        ) AS job WHERE {QUEUE_MATCHES}"""
        for source in section.sources
        for condition in ((source.resume or [past]) if resume else ["true"])
    ]
    spelled = ", ".join(_SPELLING[type].format(name) for name, type in zip(names, types, strict=True))
    return f"""(
        SELECT {number}, ARRAY[{spelled}]
        FROM ({" UNION ALL ".join(scans)} ORDER BY {order} LIMIT %(limit)s) AS merged)"""


def _parse(cursor: object, sections: Sequence[Section], numbered: bool) -> tuple[int, list[Any]]:
    try:
        parts = str(cursor).split("_")
        start = range(len(sections)).index(int(parts.pop(0))) if numbered else 0
        types = sections[start].order.values()
        return start, [_value(part, type) for part, type in zip(parts, types, strict=True)]
    except ValueError:
        raise InvalidArgument(read.BAD_CURSOR) from None


def _value(part: str, type: str) -> object:
    if type == "text":
        return bytes.fromhex(part).decode()
    [number] = read.read_cursor(part, 1)
    if type == "int":
        if number not in PRIORITIES:
            raise ValueError
        return -number
    return read.from_microseconds(number) if type == "timestamptz" else number
