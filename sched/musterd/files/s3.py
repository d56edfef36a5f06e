"""Objects in S3-compatible storage. Every method blocks, and fails with an OSError that holds no secret."""

import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from musterd.errors import MusterdError
from musterd.files.store import Stored
from musterd.settings.storage import StorageSettings

THREADS = 16
"""For requests that are made side by side."""

_PART_BYTES = 5 * 2**20  # the least that S3 allows
_MAX_PARTS = 9000


class Bucket:
    def __init__(self, settings: StorageSettings) -> None:
        self._url = settings.storage
        config: dict[str, Any] = {
            "endpoint": settings.s3_endpoint.rstrip("/"),
            "region": settings.s3_region,
            **_credentials(settings),
        }
        with self._errors():
            self._store = S3Store.from_url(
                self._url.rstrip("/"),
                client_options={"allow_http": settings.s3_endpoint.startswith("http://")},
                disable_bulk_delete=True,  # not every service has it
                # Hosts and the backend try again by themselves.
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
                **{name: value for name, value in config.items() if value},
            )

    def stat(self, key: str) -> Stored | None:
        if (stored := self.head(key)) is None:
            # The answer to a HEAD has no body, so it cannot say that the whole bucket is gone. A listing can.
            next(self.list(key), None)
        return stored

    def head(self, key: str) -> Stored | None:
        with suppress(FileNotFoundError), self._errors():
            found = self._store.head(key)
            return Stored(found["size"], found["last_modified"].timestamp())
        return None

    def list(self, folder: str) -> Iterator[tuple[str, Stored]]:
        with self._errors():
            for page in self._store.list(folder, chunk_size=1000):
                for found in page:
                    yield found["path"], Stored(found["size"], found["last_modified"].timestamp())

    def read(self, key: str, start: int, stop: int) -> bytes:
        with self._errors():
            return bytes(self._store.get_range(key, start=start, end=stop))

    def chunks(self, key: str, nbytes: int) -> Iterator[bytes]:
        for start in range(0, nbytes, _PART_BYTES):
            yield self.read(key, start, min(start + _PART_BYTES, nbytes))

    def stage(self, key: str, chunks: Iterable[bytes], nbytes: int) -> "obstore.WritableFile":
        """Sends all but the last few megabytes. Nothing can be seen until `finish`."""
        part_bytes = max(_PART_BYTES, nbytes // _MAX_PARTS)
        with self._errors():
            staged = obstore.open_writer(self._store, key, buffer_size=part_bytes, max_concurrency=2)
        for chunk in chunks:
            with self._errors():
                staged.write(chunk)
        return staged

    def finish(self, staged: "obstore.WritableFile") -> None:
        with self._errors():
            staged.close()

    def delete(self, keys: Iterable[str]) -> None:
        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(self._delete, keys))

    def _delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._errors():  # some services take a missing key for an error
            self._store.delete(key)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """A service's answer may quote the request's credentials, so only its code is passed on."""
        try:
            yield
        except (BaseError, OSError) as error:
            text = str(error)
            found = re.search(r"<Code>(\w+)</Code>|status code: (\d+[\w ]*)(?!.*<Code>)", text, re.DOTALL)
            cause = found[1] or found[2] if found else f"no usable answer ({type(error).__name__})"
            is_absent = isinstance(error, FileNotFoundError) and cause != "NoSuchBucket"
            raise (FileNotFoundError if is_absent else OSError)(f"{self._url}: {cause}") from None


def _credentials(settings: StorageSettings) -> dict[str, str]:
    """Given none, obstore would ask the cloud's metadata address for some."""
    key, secret = settings.s3_access_key_id, settings.s3_secret_access_key
    if not (key or secret):
        key, secret = os.environ.get("AWS_ACCESS_KEY_ID", ""), os.environ.get("AWS_SECRET_ACCESS_KEY", "")
    if key and secret:
        return {"access_key_id": key, "secret_access_key": secret}
    if settings.s3_instance_credentials and not (key or secret):
        return {}
    raise MusterdError(
        f"{settings.storage} needs credentials: set both s3_access_key_id and s3_secret_access_key"
        " (or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY), or s3_instance_credentials = true"
    )
