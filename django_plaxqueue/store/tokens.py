"""Tokens for remote access."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import NOW, actor, audited, from_now
from django_plaxqueue.values.scalars import site_time


@dataclass(frozen=True, slots=True)
class TokenRecord:
    """A token without its secret. `status` is active, expired or revoked."""

    id: int
    name: str
    group: str
    scopes: list[str]
    topics: list[str]
    status: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


STATUS = f"""CASE WHEN revoked_at IS NOT NULL THEN 'revoked'
    WHEN expires_at <= {NOW} THEN 'expired' ELSE 'active' END"""
COLUMNS = f'id, name, "group", scopes, topics, {STATUS}, created_at, expires_at, revoked_at'

CREATE = f"""
    INSERT INTO plaxqueue_token (name, "group", scopes, topics, digest, expires_at)
    VALUES (%(name)s, %(group)s, %(scopes)s::text[], %(topics)s::text[], %(digest)s,
        {from_now("%(seconds)s::float8")})
    RETURNING {COLUMNS}"""
REVOKE = (
    f"UPDATE plaxqueue_token SET revoked_at = {NOW} WHERE id = %(id)s AND revoked_at IS NULL RETURNING id"
)


def create(using: str, digest: str, seconds: float | None, **fields: Any) -> TokenRecord:
    params = {**_entry("create_token", fields), **fields, "digest": digest, "seconds": seconds}
    return _record(execute(using, audited(CREATE), params)[0])


def revoke(using: str, token: TokenRecord) -> None:
    detail = {"id": token.id, "name": token.name, "group": token.group}
    execute(using, audited(REVOKE), {**_entry("revoke_token", detail), "id": token.id})


def find(using: str, **equal: object) -> list[TokenRecord]:
    """The tokens whose columns have these values, oldest first."""
    where = " AND ".join(f'"{column}" = %({column})s' for column in equal) or "true"
    # Not the ORM, since every HTTP request pays for this.
    rows = execute(
        using, f"SELECT {COLUMNS} FROM plaxqueue_token WHERE {where} ORDER BY id", equal, replan=False
    )
    return [_record(row) for row in rows]


def _entry(action: str, detail: dict[str, Any]) -> dict[str, Any]:
    """The parameters of an audited() change. A token belongs to a group, and to no one primitive."""
    entry = {"actor": actor.get(), "action": action, "detail": json.dumps(detail)}
    return entry | {"primitive": None, "queue": None}


def _record(row: tuple[Any, ...]) -> TokenRecord:
    values: list[Any] = [site_time(value) if isinstance(value, datetime) else value for value in row]
    return TokenRecord(*values)
