"""Arguments reach the program as they were written, or are refused."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from musterd.errors import MusterdError
from musterd.model.arguments import check_args, split_args


def as_a_client_splits(line):
    """It never looks at the character after an opening quote."""
    words = []
    while line := line.lstrip(" \t"):
        if line[0] in "\"'":
            rest, _, after = line[2:].partition(line[0])
            words.append(line[1:2] + rest)
        else:
            words.append(line.replace("\t", " ").partition(" ")[0])
            after = line[len(words[-1]) :]
        line = after
    return words


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(st.text("a\"' \t\\\u00a0", max_size=10))
def test_what_is_accepted_is_split_as_a_client_splits_it(args):
    try:
        check_args(args)
    except MusterdError:
        return
    assert split_args(args) == as_a_client_splits(args)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.text('a" \t\\$&>', min_size=1, max_size=4), max_size=4))
def test_words_in_single_quotes_arrive(words):
    check_args(args := shlex.join(words))
    assert as_a_client_splits(args) == words


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("'' x", "empty argument"),
        ('x ""', "empty argument"),
        ("x 'a b", "does not close"),
        ('"a b"c', "does not close"),
        (r'"a \"b\" c"', "a backslash escapes nothing"),
        (shlex.quote("it's"), "does not close"),
        ('--title="a b"', 'would split --title="a from b"'),
        ("a&amp;b", "cannot keep '&amp;'"),
        ("&#65;", "cannot keep '&#65;'"),
        ("--musterd-walltime=1 x", "is the launcher's"),
    ],
)
def test_what_a_client_would_change_is_refused(args, message):
    with pytest.raises(MusterdError, match=message):
        check_args(args)


async def test_every_command_refuses_them(musterd, connection):
    Path("run").write_text("#!/bin/sh\n")
    Path("jobs.csv").write_text("args\n'' x\n")
    Path("jobs.jsonl").write_text("""{"args": "'' x"}""")
    Path("in").write_text("<workunit><command_line>&apos;&apos; x</command_line></workunit>")
    await musterd("app", "add", "sim", "run")
    for command in (
        ("submit", "sim", "--args", "'' x"),
        ("submit", "sim", "--from", "jobs.csv"),
        ("submit", "sim", "--from", "jobs.jsonl"),
        ("create-work", "--appname", "sim", "--command_line", "'' x"),
        ("create-work", "--appname", "sim", "--wu_template", "in"),
    ):
        assert "empty argument" in await musterd.refused(*command)
    assert await connection.fetchval("SELECT count(*) FROM job") == 0
