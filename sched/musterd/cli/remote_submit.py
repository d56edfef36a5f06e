"""`musterd --server URL submit`: sends the files and the jobs, which the server then checks and stores."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from musterd.cli.access import connect_to_server
from musterd.cli.common import progress
from musterd.errors import MusterdError
from musterd.model.api import Submission
from musterd.model.submission import InlineInput, JobEntry

if TYPE_CHECKING:
    from musterd.client.submitting import Submitter

_LINE_OF_BODY = re.compile(r"line ([0-9]+)\b")


class Submitted(NamedTuple):
    id: int
    name: str
    jobs: int


def send_files(submitter: "Submitter", paths: Mapping[str, str | Path]) -> dict[str, str | InlineInput]:
    try:
        return submitter.inputs.send(paths)[0]
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise MusterdError(f"cannot store {Path(error.filename)}: {error.strerror}") from None
    except ValueError:
        raise MusterdError("a path holds a NUL character") from None


def _send_shared(submitter: "Submitter", paths: Sequence[Path]) -> dict[str, str | InlineInput]:
    inputs: dict[str, str | InlineInput] = {}
    with progress("Sending inputs", len(paths)) as advance:
        for path in paths:
            [(name, sent)] = send_files(submitter, {path.name: path}).items()
            if name in inputs:
                raise MusterdError(f"two inputs would be opened as {path.name}; rename one")
            inputs[name] = sent
            advance(1)
    return inputs


def submit_to_server(
    url: str,
    first: Submission,
    parents: Sequence[Sequence[str] | None],
    paths: Sequence[Path],
    listed: Iterable[tuple[str, JobEntry]],
    folder: Path,
) -> Submitted:
    """`parents` has the references for after, each and gather. Paths in the list start at `folder`."""
    from musterd.client.submitting import Submitter, find_batch_ids

    with (
        closing(connect_to_server(url)) as connection,
        tempfile.TemporaryFile("w+", errors="replace") as origins,
    ):
        submitter = Submitter(connection)
        first.after, first.each, first.gather = (
            [found for each in references or () for found in find_batch_ids(connection, each, first.owner)]
            for references in parents
        )
        first.shared = replace(first.shared or JobEntry(), inputs=_send_shared(submitter, paths))

        def entries() -> Iterator[JobEntry]:
            for origin, entry in listed:
                print(origin, file=origins)
                own = {name: os.path.join(folder, str(path)) for name, path in entry.inputs.items()}
                try:
                    sent = send_files(submitter, own)
                except MusterdError as error:
                    raise MusterdError(f"{origin}: {error}") from None
                yield replace(entry, inputs=sent)
                advance(1)

        try:
            with progress("Submitting") as advance:
                status = submitter.submit(first, entries())
        except MusterdError as error:
            # The server names a line of the body, whose jobs start at the second.
            if (line := _LINE_OF_BODY.match(str(error))) and int(line[1]) > 1:
                origins.seek(0)
                origin = next(islice(origins, int(line[1]) - 2, None), line[0]).rstrip("\n")
                raise MusterdError(origin + str(error)[line.end() :]) from None
            raise
    return Submitted(status.id, status.name, status.total)
