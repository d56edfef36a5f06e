"""A job's arguments, as clients keep them and split them into words."""

import re
from collections.abc import Sequence

from musterd.errors import MusterdError
from musterd.model.launcher import FLAG_PREFIX

MAX_ARGS = 65_536
MAX_ARGS_WORDS = 90  # of the client's 100, the rest being for the program's name and a plan class

# A client saves arguments unescaped, and unescapes them again when it restarts.
_UNSAFE = re.compile(r"[<\x00-\x08\x0a-\x1f\ud800-\udfff]|&(?:lt|gt|quot|apos|amp|#\d+|#x[aAdD]);")
_WORD = re.compile(r""""[^"]*"(?!\S)|'[^']*'(?!\S)|[^"'\s]\S*|(\S+)""", re.ASCII)
_NEEDS_QUOTES = re.compile(r"""["'\s]""", re.ASCII)
_QUOTES = "\"'"


def _written_words(args: str) -> list[str]:
    """With their quotes."""
    words = []
    for match in _WORD.finditer(args):
        if match[1]:
            raise MusterdError(
                f"the quote that starts {match[1][:60]} does not close at the end of a word; put quotes "
                "around a whole word, of the kind that it does not hold (a backslash escapes nothing)"
            )
        words.append(match[0])
    return words


def split_args(args: str) -> list[str]:
    """A word may be in quotes of either kind, and nothing is escaped."""
    return [word[1:-1] if word[0] in _QUOTES else word for word in _written_words(args)]


def command_line(args: str | Sequence[str]) -> str:
    """Words become a line that `split_args` splits into them again."""
    return args if isinstance(args, str) else " ".join(map(_quoted, args))


def _quoted(word: str) -> str:
    if word and not _NEEDS_QUOTES.search(word):
        return word
    for quote in _QUOTES:
        if quote not in word:
            return quote + word + quote
    if word[0] in _QUOTES or len(word.split()) > 1 or word != word.strip():
        raise MusterdError(
            f"a client cannot pass {word[:60]!r}, which has both kinds of quote; put it in an input file"
        )
    return word


def check_args(args: str) -> None:
    """Refuses arguments that would reach the program as other words than were meant."""
    if unsafe := _UNSAFE.search(args):
        raise MusterdError(
            f"a client cannot keep {unsafe[0][:20]!r} in arguments; put that text in an input file"
        )
    if len(args) > MAX_ARGS_WORDS and (
        len(args.encode()) > MAX_ARGS or len(_written_words(args)) > MAX_ARGS_WORDS
    ):
        raise MusterdError(
            f"a client takes arguments of up to {MAX_ARGS} bytes and {MAX_ARGS_WORDS} words; "
            "put the rest in an input file"
        )
    if '"' in args or "'" in args:
        _check_quotes(_written_words(args))
    if FLAG_PREFIX in args and split_args(args)[0].startswith(FLAG_PREFIX):
        raise MusterdError(f"a first argument that starts with {FLAG_PREFIX} is the launcher's; rename it")


def _check_quotes(words: list[str]) -> None:
    if '""' in words or "''" in words:  # it would take the closing quote for the word's first letter
        raise MusterdError("a client cannot pass an empty argument; leave it out, or use a word such as -")
    for quote in _QUOTES:
        unpaired = [word for word in words if word[0] not in _QUOTES and word.count(quote) % 2]
        if len(unpaired) > 1:
            raise MusterdError(
                f"a client would split {unpaired[0][:60]} from {unpaired[1][:60]} and keep the quotes; "
                """put quotes around each whole word, as in "--title=a b" or "it's\""""
            )


def check_windows_args(args: str) -> None:
    """There the program splits them itself, by other rules."""
    for word in _written_words(args):
        if word[0] == "'" or word.endswith('\\"') or (word[0] != '"' and '"' in word):
            raise MusterdError(
                f"this app runs on Windows, which would change {word[:60]}; use only double quotes, around "
                "a whole word that does not end with \\, or put the text in an input file"
            )
