"""Replaces the code-signing key, so that attached clients follow without their owners doing anything."""

import os
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from musterd.apps import catalog
from musterd.boinc import signing
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.fsync import replace_file, sync_folder
from musterd.model.apps import AppVersion
from musterd.project.keys import PRIVATE_KEY, PUBLIC_KEY, Keys
from musterd.text_files import read_text

_NEXT_KEY = "code_sign_next"


async def rotate_code_key(connection: Connection, folder: Path) -> list[str]:
    """Returns the old keys whose holders must attach again. Run again, it finishes an interrupted change."""
    pending = folder / _NEXT_KEY
    resumed = pending.exists()
    old = _private_key(folder / PRIVATE_KEY) if resumed else Keys.load(folder).private_key()
    new = _private_key(pending) if resumed else signing.generate_key()
    async with connection.transaction():
        await connection.execute("LOCK TABLE app_version IN EXCLUSIVE MODE")
        versions = [_signed_again(version, old, new) for version in await catalog.load_versions(connection)]
        if not resumed:
            replace_file(pending, signing.private_key_text(new), 0o600)
        for version in versions:
            await catalog.change_version(connection, version)
    public = signing.public_key_text(new.public_key())
    stranded = _sign_with_old_keys(folder, _retire(folder, old), public)
    replace_file(folder / PUBLIC_KEY, public, 0o644)
    os.replace(pending, folder / PRIVATE_KEY)
    sync_folder(folder)
    return stranded


def _signed_again(version: AppVersion, old: signing.PrivateKey, new: signing.PrivateKey) -> AppVersion:
    """Only what we had signed is signed again, so that a row slipped into the database gains nothing."""
    for file in version.files:
        if not any(signing.verify(key.public_key(), file.md5, file.signature) for key in (old, new)):
            raise MusterdError(
                f"{file.name} of version {version.label} was not signed with the current key; "
                "find out where it came from before changing the key"
            )
    return replace(
        version, files=tuple(replace(file, signature=signing.sign(new, file.md5)) for file in version.files)
    )


def _retire(folder: Path, key: signing.PrivateKey) -> int:
    """Saves the key as the next old key, and returns how many old keys there are then."""
    public = signing.public_key_text(key.public_key())
    number = next(number for number in count() if not (folder / f"old_key_{number}").exists())
    if number and (folder / f"old_key_{number - 1}").read_text() == public:
        return number
    replace_file(folder / f"old_private_{number}", signing.private_key_text(key), 0o600)
    replace_file(folder / f"old_key_{number}", public, 0o644)
    return number + 1


def _sign_with_old_keys(folder: Path, old_keys: int, public: str) -> list[str]:
    stranded = []
    for number in range(old_keys):
        private = folder / f"old_private_{number}"
        if not private.exists():
            stranded.append(f"old_key_{number}")
        for stripped, name in (False, f"signature_{number}"), (True, f"signature_stripped_{number}"):
            if private.exists():
                replace_file(
                    folder / name, signing.sign_successor(_private_key(private), public, stripped=stripped)
                )
            else:
                (folder / name).unlink(missing_ok=True)  # it vouches for a key that is no longer ours
    return stranded


def _private_key(path: Path) -> signing.PrivateKey:
    try:
        return signing.parse_private_key(read_text(path))
    except signing.BadKey as error:
        raise MusterdError(f"{path} is {error}; restore it from a backup") from None
