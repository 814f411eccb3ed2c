"""The record that makes a confirmation page act once, however often it is submitted."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django_plaxqueue.store.db.database import execute, transaction
from django_plaxqueue.store.statements import from_now

#: For how many seconds a page can be submitted. Its record is kept for twice as long.
VALID = 86_400

# The update changes nothing. It locks a row that exists already, and returns it.
LOCK = """
    INSERT INTO plaxqueue_confirmation (id) VALUES (%(id)s::uuid)
    ON CONFLICT (id) DO UPDATE SET id = excluded.id RETURNING state::text"""
SAVE = f"""
    WITH forgotten AS (
        DELETE FROM plaxqueue_confirmation WHERE id IN (
            SELECT id FROM plaxqueue_confirmation WHERE at < {from_now(str(-2 * VALID))}
            FOR UPDATE SKIP LOCKED
        )
    ) UPDATE plaxqueue_confirmation SET state = %(state)s::jsonb WHERE id = %(id)s::uuid"""


@contextmanager
def locked(using: str, id: str) -> Iterator[dict[str, Any]]:
    """A transaction with a confirmation's state, which is saved with it. A second one waits for the first."""
    with transaction(using):
        state = json.loads(execute(using, LOCK, {"id": id})[0][0])
        yield state
        execute(using, SAVE, {"id": id, "state": json.dumps(state)})
