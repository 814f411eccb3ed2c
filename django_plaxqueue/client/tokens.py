"""Making, listing, revoking and checking tokens."""

import hashlib
import secrets
from collections.abc import Iterable

from django.views.decorators.debug import sensitive_variables

from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument, NotFound, Unauthorized
from django_plaxqueue.store import tokens as store
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.tokens import TokenRecord as TokenRecord
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.durations import Duration

#: No scope includes another.
SCOPES = ("read", "send", "consume", "manage")
DEFAULT_SCOPES = ("read", "send", "consume")
#: Lets a secret scanner, or a person, see what a leaked secret is.
PREFIX = "plaxq_"


def create_token(
    name: str | None = None,
    *,
    group: str = scalars.DEFAULT_NAME,
    scopes: Iterable[str] = DEFAULT_SCOPES,
    topics: Iterable[str] = (),
    expires_in: Duration | None = None,
    using: str | None = None,
) -> tuple[TokenRecord, str]:
    """A new token, and its secret, which cannot be read again. The name defaults to the group's."""
    group = scalars.name(group, "group")
    chosen = {scalars.choice(scope, "A scope", SCOPES) for scope in _listed(scopes, "scopes")}
    if not chosen:
        raise InvalidArgument(f"A token needs at least one of the scopes {', '.join(SCOPES)}.")
    secret = PREFIX + secrets.token_urlsafe(32)
    record = store.create(
        write_alias(using),
        _digest(secret),
        None if expires_in is None else durations.seconds(expires_in, "expires_in", positive=True),
        name=group if name is None else scalars.name(name, "token"),
        group=group,
        scopes=[scope for scope in SCOPES if scope in chosen],
        topics=topic_names(topics),
    )
    return record, secret


def list_tokens(group: str | None = None, *, using: str | None = None) -> list[TokenRecord]:
    """Every token, or one group's, oldest first. Expired and revoked ones stay listed."""
    filters = {} if group is None else {"group": scalars.name(group, "group")}
    return store.find(write_alias(using), **filters)


def revoke_token(token_id: int, *, using: str | None = None) -> None:
    """Refuse the token from now on. Revoking it again changes nothing."""
    id, alias = scalars.row_id(token_id, "token_id"), write_alias(using)
    if not (found := store.find(alias, id=id)):
        raise NotFound(f"There is no token {id}.")
    store.revoke(alias, found[0])


@sensitive_variables("secret")
def authenticate(secret: str, *, using: str | None = None) -> TokenRecord:
    """The active token that has this secret. Nothing is cached, so a revocation holds at once."""
    if not (found := store.find(write_alias(using), digest=_digest(secret))):
        raise Unauthorized("This token is not known.")
    if found[0].status != "active":
        raise Unauthorized(f"This token is {found[0].status}. Ask the site's operator for a new one.")
    return found[0]


acreate_token = twin(create_token)
alist_tokens = twin(list_tokens)
arevoke_token = twin(revoke_token)


def topic_names(topics: Iterable[str]) -> list[str]:
    return sorted({scalars.name(topic, "topic") for topic in _listed(topics, "topics")})


def _listed(values: Iterable[str], what: str) -> Iterable[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InvalidArgument(f"{what} must be a list, not {scalars.show(values)}.")
    return values


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
