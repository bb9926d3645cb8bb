"""A line of source or a driver's error is shown without its password."""

import psycopg
import pytest

from pgweir.client.redaction import error_text, redacted


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('connect("postgresql://app:hunter2@db/app")', 'connect("postgresql://***@db/app")'),
        ("postgresql+psycopg://app:hun@t/er2@db/app", "postgresql+psycopg://***@db/app"),
        ('connect("host=db password=hun,t)er2 user=app")', 'connect("host=db password=*** user=app")'),
        ("host=db password = 'hunter 2' user=app", "host=db password = *** user=app"),
        ('connect(PASSWORD="hunter2", port=1)', "connect(PASSWORD=***, port=1)"),
        ('{"password": "hunter2"}', '{"password": ***}'),
        ("ALTER ROLE app PASSWORD 'hunter2'", "ALTER ROLE app PASSWORD ***"),
        ('password authentication failed for user "app"', 'password authentication failed for user "app"'),
    ],
)
def test_a_password_is_starred_out(text, shown):
    assert redacted(text) == shown


@pytest.mark.parametrize("address", ["password=hun ter2", "postgresql://app:ter2%zz@/app", "postgres:/app:ter2"])
def test_an_address_that_cannot_be_parsed_is_not_quoted(address):
    with pytest.raises(psycopg.ProgrammingError, match="ter2") as raised:
        psycopg.conninfo.conninfo_to_dict(address)
    assert "ter2" not in error_text(raised.value)
