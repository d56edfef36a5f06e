"""`musterd --server URL create-work`: sends its words and lines, with the files and templates they name."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from musterd.boinc.create_work import Work, parse_work, template_name
from musterd.boinc.templates import read_input_template
from musterd.boinc.xml_files import MAX_BYTES
from musterd.cli.access import connect_to_server
from musterd.cli.common import progress
from musterd.cli.remote_submit import send_files
from musterd.client.connection import Connection
from musterd.client.submitting import Submitter
from musterd.errors import MusterdError
from musterd.model.api import CreatedWork, Template, TemplateQuery, WorkCommand, WorkFiles, WorkLine
from musterd.model.arguments import split_args
from musterd.text_files import read_text


class _Attacher:
    """What is missing or wrong is left for the server to report, as the local command would."""

    def __init__(self, connection: Connection, submitter: Submitter) -> None:
        self._connection, self._submitter = connection, submitter
        self._templates: dict[str, str | None] = {}
        self._fixed_files = cache(self._read_fixed_files)

    def attach(self, work: Work, line: WorkFiles, sent: Iterable[str] = ()) -> None:
        inputs, outputs = (
            template_name(work.flags["appname"], work.flags.get(flag), suffix)
            for flag, suffix in (("wu_template", "in"), ("result_template", "out"))
        )
        for name in inputs, outputs:
            if name not in self._templates:
                self._templates[name] = text = self._read_template(name)
                line.templates |= {} if text is None else {name: text}
        paths = (*(file for file in work.files if isinstance(file, str)), *self._fixed_files(inputs))
        new = (
            path for path in paths if path not in sent and os.path.exists(path) and not os.path.isdir(path)
        )
        line.inputs = send_files(self._submitter, {path: path for path in new})

    def _read_template(self, name: str) -> str | None:
        if os.path.isfile(name):
            return read_text(Path(name), MAX_BYTES)
        return self._connection.get("/template", TemplateQuery(name), Template).text

    def _read_fixed_files(self, name: str) -> list[str]:
        with suppress(MusterdError):
            if (text := self._templates[name]) is not None:
                return [slot.physical_name for slot in read_input_template(Path(name), text).slots]
        return []


def create_work_on_server(url: str, words: list[str], work: Work, texts: Iterable[str]) -> CreatedWork:
    with closing(connect_to_server(url)) as connection, progress("Submitting") as advance:
        submitter, command = Submitter(connection), WorkCommand(words=words)
        attacher = _Attacher(connection, submitter)
        attacher.attach(work, command)

        def line_for(text: str) -> WorkLine:
            line = WorkLine(text=text)
            advance(1)
            try:
                own = parse_work(split_args(text), work)
            except MusterdError:
                return line
            attacher.attach(own, line, command.inputs)
            return line

        return submitter.post("/work", CreatedWork, command, map(line_for, texts))
