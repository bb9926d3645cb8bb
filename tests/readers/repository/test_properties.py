"""Claims about the small notations that hold for any text."""

import shlex

from hypothesis import given, settings
from hypothesis import strategies as st

from pgweir.readers.syntax import address, shell
from pgweir.readers.syntax.text import Text

QUICK = settings(derandomize=True, max_examples=300, deadline=None, database=None)
PIECES = ["${", "$(", "A", "b1", ":-", ":+", "\n", "postgres://", "host=", "password=", *"$}):/@?&=;#'\"\\`, \0"]
NOTATION = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)
PASSWORD = st.lists(st.sampled_from(["secret", "12", "a=b", *":/@?&#%$[],;"]), max_size=8).map("".join)
WORD = st.text('ab1-=/. $#;"', min_size=1, max_size=8)


@QUICK
@given(NOTATION)
def test_no_text_makes_a_parser_fail_or_lose_its_place(value):
    text = Text(value, "file", 1)
    found = [shell.expand(text, {}), *shell.words(text), *shell.dotenv(text).values(), address.of(text).host]
    assert all(1 <= one.line <= 1 + value.count("\n") for one in found if one and one.file)


@QUICK
@given(PASSWORD)
def test_a_password_changes_nothing_about_an_address(password):
    for text in (f"postgres://app:{password}@db:6432/rides", f"postgres://db:6432/rides?user=app&password={password}"):
        found = address.of(Text(text))
        assert (found.hostname, found.port_number) == ("db", 6432)
        assert (found.database.value, found.user.value) == ("rides", "app")


@QUICK
@given(st.lists(WORD, max_size=5))
def test_words_are_split_as_a_shell_splits_them(words):
    assert [word.value for word in shell.words(Text(shlex.join(words)))] == words


@QUICK
@given(st.text("ab1 -/.", min_size=1), st.text("ab1 -/.:"))
def test_a_default_applies_only_to_a_variable_that_is_unset_or_empty(value, default):
    reference = Text(f"${{A:-{default}}}")
    assert shell.expand(reference, {"A": Text(value)}).value == value
    assert shell.expand(reference, {"A": Text("")}).value == shell.expand(reference, {}).value == default
