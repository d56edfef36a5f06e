"""Chooses how the client sends each input of a submission: inside its job's line, or as an upload."""

import hashlib
import io
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import BinaryIO

from musterd.model import archives
from musterd.model.small_inputs import read_if_small
from musterd.model.submission import MAX_INLINE_BYTES, InlineInput, JobOutput

# In base64 they take a third more, and must leave room within the limits on a line and on a body.
_BYTES_PER_JOB = 400_000
_BYTES_PER_BATCH = 2**31
_BYTES_PER_CONTENT = 2**17  # sending more copies than this takes longer than one upload
_REMEMBERED = 100_000


class InputSender:
    """The choice depends on the jobs alone, so a repeated submission has the same body."""

    def __init__(self, upload: Callable[[BinaryIO], str]) -> None:
        self._upload = upload
        self._upload_file = lru_cache(maxsize=10_000)(self._upload_path)
        self._upload_many = lru_cache(maxsize=10_000)(self._upload_packed)
        self._names_many = lru_cache(maxsize=500)(archives.names_many)
        self._read = lru_cache(maxsize=500)(read_if_small)
        self._sent: dict[bytes, int | str] = {}
        """By a small content's digest: how many bytes its copies have taken, or its upload's id."""
        self._room = _BYTES_PER_BATCH

    def send(
        self, inputs: Mapping[str, str | os.PathLike[str] | bytes | JobOutput]
    ) -> tuple[dict[str, str | InlineInput], dict[str, JobOutput]]:
        """Takes the inputs of one job, and returns its line's `inputs` and `inputs_from`."""
        entries: dict[str, str | InlineInput] = {}
        outputs: dict[str, JobOutput] = {}
        least_room = max(0, self._room - _BYTES_PER_JOB)
        for name, source in inputs.items():
            if isinstance(source, bytes):
                entries[name] = self._send_content(source, self._room - least_room)
            elif isinstance(source, JobOutput):
                outputs[name] = source
            elif self._names_many(path := os.fspath(source)):
                entries[archives.input_name(path, name)] = self._upload_many(path)
            elif (content := self._read(path, MAX_INLINE_BYTES)) is None:
                entries[name] = self._upload_file(path)
            else:
                entries[name] = self._send_content(content, self._room - least_room)
        return entries, outputs

    def _send_content(self, content: bytes, room: int) -> str | InlineInput:
        if len(self._sent) >= _REMEMBERED:
            self._sent.clear()
        digest, nbytes = hashlib.sha256(content).digest(), len(content)
        sent = self._sent.get(digest, 0)
        if isinstance(sent, str):
            return sent
        if nbytes > min(room, MAX_INLINE_BYTES) or sent >= _BYTES_PER_CONTENT:
            upload_id = self._sent[digest] = self._upload(io.BytesIO(content))
            return upload_id
        self._sent[digest] = sent + nbytes
        self._room -= nbytes
        return InlineInput(content)

    def _upload_path(self, path: str) -> str:
        with open(path, "rb") as file:
            return self._upload(file)

    def _upload_packed(self, path: str) -> str:
        with tempfile.TemporaryFile() as archive:
            archives.pack(path, archive)
            archive.seek(0)
            return self._upload(archive)
