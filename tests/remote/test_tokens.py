import pytest
from django.db import connection

from django_plaxqueue import acting_as
from django_plaxqueue.client.tokens import authenticate, create_token, list_tokens, revoke_token
from django_plaxqueue.errors import InvalidArgument, NotFound, Unauthorized
from django_plaxqueue.models import AuditEntry, Token
from tests.waiting import wait_until

pytestmark = pytest.mark.django_db


def test_defaults_grant_neither_manage_nor_any_topic():
    token, secret = create_token(group="acme")
    assert (token.name, token.scopes, token.topics) == ("acme", ["read", "send", "consume"], [])
    assert (token.status, token.expires_at) == ("active", None)
    assert authenticate(secret) == token


def test_the_secret_is_stored_nowhere():
    _, secret = create_token("ci", topics=["news"])
    assert secret[6:] not in repr([*Token.objects.values(), *AuditEntry.objects.values(), *list_tokens()])


def test_revoking_is_audited_once_and_spares_other_tokens():
    (token, secret), (other, other_secret) = create_token("a"), create_token("b", group="acme")
    with acting_as("sam"):
        revoke_token(token.id)
        revoke_token(token.id)
    with pytest.raises(Unauthorized, match="revoked"):
        authenticate(secret)
    assert authenticate(other_secret) == other
    assert [each.status for each in list_tokens()] == ["revoked", "active"]
    assert list_tokens("acme") == [other]
    entry = AuditEntry.objects.get(action="revoke_token")
    assert (entry.actor, entry.detail["id"]) == ("sam", token.id)
    with pytest.raises(NotFound):
        revoke_token(other.id + 1)


def test_a_token_expires():
    _, secret = create_token(expires_in="20ms")
    wait_until(lambda: list_tokens()[0].status == "expired")
    with pytest.raises(Unauthorized, match="expired"):
        authenticate(secret)


@pytest.mark.parametrize("secret", ["", "plaxq_guess", "\x00", "\ud800"])
def test_an_unknown_secret_is_refused(secret):
    create_token()
    with pytest.raises(Unauthorized, match="not known"):
        authenticate(secret)


@pytest.mark.parametrize(
    "options",
    [
        {"name": "two words"},
        {"group": ""},
        {"scopes": []},
        {"scopes": ["root"]},
        {"scopes": "read"},
        {"topics": "news"},
        {"topics": ["*"]},
        {"expires_in": 3600},
        {"expires_in": "0s"},
    ],
)
def test_bad_options_are_refused_before_any_query(options, django_assert_num_queries):
    with django_assert_num_queries(0, connection), pytest.raises(InvalidArgument):
        create_token(**options)
