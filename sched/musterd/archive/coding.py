"""Turns a stripe into chunks and back, a segment at a time, so that memory does not grow with it.

A segment is encrypted with AES-GCM, and then cut into Reed-Solomon fragments. A chunk is the fragments that
have its number, joined. Every method blocks.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from musterd.archive.durability import CHUNK_BYTES, Code
from musterd.errors import MusterdError
from musterd.files.store import FileStore, input_name
from musterd.model.jobs import InputFile

if TYPE_CHECKING:
    from pyeclib.ec_iface import ECDriver

# These four are part of the stored format.
_FRAGMENT_BYTES = 2**16
_SEGMENTS = CHUNK_BYTES // _FRAGMENT_BYTES
_TAG_BYTES = 16
_BACKEND = "isa_l_rs_cauchy"

_FRAGMENTS_A_READ = 8


class DamagedStripe(Exception):
    """The chunks on the server do not give the stripe."""


def new_key() -> bytes:
    return AESGCM.generate_key(256)


def stored_name(digest: str) -> str:
    return f"in_{digest}"


def digest_of(file: InputFile) -> str:
    return file.name.removeprefix("in_")


def _driver(code: Code) -> "ECDriver":
    try:
        from pyeclib.ec_iface import ECDriver
    except ImportError:
        raise MusterdError("the archive needs the extra [archive]; run `pip install pyeclib`") from None
    return ECDriver(k=code.needed, m=code.chunks - code.needed, ec_type=_BACKEND)


class Coder:
    """For one file, whose key encrypts no other."""

    def __init__(self, files: FileStore, code: Code, key: bytes) -> None:
        self._files, self._code, self._cipher, self._driver = files, code, AESGCM(key), _driver(code)
        self.segment_bytes = code.needed * _FRAGMENT_BYTES - _TAG_BYTES
        self.segments_a_stripe = _SEGMENTS
        self._fragment_bytes = len(self._driver.encode(bytes(code.needed * _FRAGMENT_BYTES))[0])

    def encode(
        self, position: int, segments: Iterable[bytes], numbers: Collection[int], named: Iterable[int] = ()
    ) -> dict[int, InputFile]:
        """Stores these chunks, and only works out the `named`. The same segments give the same chunks."""
        hashes, nbytes = {number: (hashlib.sha256(), hashlib.md5()) for number in named}, 0
        with self._files.scratch_folder() as folder, ExitStack() as stack:
            drafts = {n: stack.enter_context(Path(folder, str(n)).open("w+b")) for n in numbers}
            for index, segment in enumerate(segments):
                fragments = self._driver.encode(self._cipher.encrypt(_nonce(position, index), segment, None))
                for number, draft in drafts.items():
                    draft.write(fragments[number])
                for number, (sha256, md5) in hashes.items():
                    sha256.update(fragments[number])
                    md5.update(fragments[number])
                nbytes += len(fragments[0])
            for draft in drafts.values():
                draft.seek(0)
            stored = self._files.each(self._files.add_input, drafts.values())
        return dict(zip(drafts, stored, strict=True)) | {
            number: InputFile(
                name=input_name(sha256.digest()), open_name="", nbytes=nbytes, md5=md5.hexdigest()
            )
            for number, (sha256, md5) in hashes.items()
        }

    def decode(self, position: int, digests: Mapping[int, str], chunk_bytes: int) -> Iterator[bytes]:
        """The stripe's segments, each authenticated, from chunks on the server."""
        from pyeclib.ec_iface import ECDriverError

        names = [stored_name(digest) for _, digest in sorted(digests.items())[: self._code.needed]]
        size, step = self._fragment_bytes, self._fragment_bytes * _FRAGMENTS_A_READ
        try:
            for start in range(0, chunk_bytes, step):
                stop = min(start + step, chunk_bytes)
                parts = self._files.each(partial(self._files.read, start=start, stop=stop), names)
                for at in range(0, stop - start, size):
                    encrypted = self._driver.decode([part[at : at + size] for part in parts])
                    yield self._cipher.decrypt(_nonce(position, (start + at) // size), encrypted, None)
        except (FileNotFoundError, ECDriverError, InvalidTag) as error:
            raise DamagedStripe from error


def _nonce(position: int, segment: int) -> bytes:
    return position.to_bytes(8) + segment.to_bytes(4)


def has_digest(content: Iterable[bytes], digest: str) -> bool:
    found = hashlib.sha256()
    for part in content:
        found.update(part)
    return input_name(found.digest()) == stored_name(digest)


def find_damaged(files: FileStore, digests: Mapping[int, str], chunk_bytes: int) -> set[int]:
    """The chunks whose copy on the server is gone or changed."""
    return {
        number
        for number, digest in digests.items()
        if not (
            files.stat(name := stored_name(digest)) and has_digest(files.chunks(name, chunk_bytes), digest)
        )
    }
