import pytest

from tests.admin.support import Operator


@pytest.fixture
def operator(admin_client):
    return Operator(admin_client)
