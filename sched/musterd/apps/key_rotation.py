"""Replaces the code-signing key, so that attached clients follow without their owners doing anything.

A change is described, signed and applied. Only signing needs private keys, so it can be done elsewhere.
"""

import hashlib
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from msgspec import Struct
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


class SignedFile(Struct, frozen=True):
    label: str
    md5: str
    signature: str


class KeyChange(Struct, frozen=True, kw_only=True):
    """It holds no secret. The fields from `new_key` on are empty until it is signed."""

    old_key: str
    files: list[SignedFile]
    new_key: str = ""
    signatures: dict[str, str] = {}
    """The new key's, by MD5."""
    endorsements: dict[str, tuple[str, str]] = {}
    """By an earlier key: its signatures of the new key's text, whole and stripped."""


async def describe_change(connection: Connection, folder: Path) -> KeyChange:
    files = [
        SignedFile(f"{file.name} of version {version.label}", file.md5, file.signature)
        for version in await catalog.load_versions(connection)
        for file in version.files
    ]
    return KeyChange(old_key=Keys.load(folder).code_sign_public, files=files)


def sign_change(
    change: KeyChange, earlier: Sequence[signing.PrivateKey], new: signing.PrivateKey
) -> KeyChange:
    """Only what we had signed is signed again, so that a row slipped into the database gains nothing."""
    keys, public = {_public_text(key): key for key in earlier}, _public_text(new)
    if change.old_key not in keys:
        raise MusterdError("none of these keys is the project's current one: give its code_sign_private")
    if public in keys:
        raise MusterdError("the new key is one of the old ones: name a file that does not exist yet")
    signers = (keys[change.old_key].public_key(), new.public_key())
    for file in change.files:
        if not any(signing.verify(key, file.md5, file.signature) for key in signers):
            raise MusterdError(
                f"{file.label} was not signed with the current key; "
                "find out where it came from before changing the key"
            )
    endorsements = {
        text: (
            signing.sign_successor(key, public, stripped=False),
            signing.sign_successor(key, public, stripped=True),
        )
        for text, key in keys.items()
    }
    signatures = {file.md5: signing.sign(new, file.md5) for file in change.files}
    return replace(change, new_key=public, signatures=signatures, endorsements=endorsements)


async def apply_change(connection: Connection, folder: Path, change: KeyChange) -> list[str]:
    """Returns the old keys whose holders must attach again. Run again, it finishes an interrupted change."""
    if Keys.load(folder).code_sign_public not in (change.old_key, change.new_key):
        raise MusterdError(
            "that change is for another key than the project's: run `musterd keys export` again"
        )
    if not _is_endorsed(change, change.old_key):
        raise MusterdError("the current key has not signed that change: run `musterd keys sign` on it")
    async with connection.transaction():
        await connection.execute("LOCK TABLE app_version IN EXCLUSIVE MODE")
        for version in await catalog.load_versions(connection):
            await catalog.change_version(connection, _signed_again(version, change))
    stranded = _endorse(folder, _retire(folder, change.old_key), change)
    replace_file(folder / PUBLIC_KEY, change.new_key, 0o644)
    if (private := folder / PRIVATE_KEY).exists() and _public_text(
        read_private_key(private)
    ) == change.old_key:
        if (pending := folder / _NEXT_KEY).exists() and _public_text(
            read_private_key(pending)
        ) == change.new_key:
            os.replace(pending, private)
        else:
            private.unlink()  # `_retire` has kept it
        sync_folder(folder)
    return stranded


async def rotate_code_key(connection: Connection, folder: Path) -> list[str]:
    """All three steps, for a project that has its private key."""
    if not (folder / PRIVATE_KEY).exists():
        raise MusterdError(
            f"{folder / PRIVATE_KEY} is not here: to keep it away, start with `musterd keys export FILE`"
        )
    pending = folder / _NEXT_KEY
    resumed = pending.exists()
    old = read_private_key(folder / PRIVATE_KEY) if resumed else Keys.load(folder).private_key()
    new = read_private_key(pending) if resumed else signing.generate_key()
    change = replace(await describe_change(connection, folder), old_key=_public_text(old))
    change = sign_change(change, [old], new)
    if not resumed:
        replace_file(pending, signing.private_key_text(new), 0o600)
    return await apply_change(connection, folder, change)


def read_private_key(path: Path) -> signing.PrivateKey:
    try:
        return signing.parse_private_key(read_text(path))
    except signing.BadKey as error:
        raise MusterdError(f"{path} is {error}") from None


def _public_text(key: signing.PrivateKey) -> str:
    return signing.public_key_text(key.public_key())


def _is_endorsed(change: KeyChange, old_key: str) -> bool:
    texts = (change.new_key, change.new_key.strip())
    return old_key in change.endorsements and all(
        signing.verify(signing.parse_public_key(old_key), hashlib.md5(text.encode()).hexdigest(), signature)
        for text, signature in zip(texts, change.endorsements[old_key], strict=True)
    )


def _signed_again(version: AppVersion, change: KeyChange) -> AppVersion:
    key, files = signing.parse_public_key(change.new_key), []
    for file in version.files:
        if not signing.verify(key, file.md5, signature := change.signatures.get(file.md5, file.signature)):
            raise MusterdError(
                f"the change has no signature for {file.name} of version {version.label}: "
                "export and sign it again, with the same new key"
            )
        files.append(replace(file, signature=signing.normalise_signature(signature)))
    return replace(version, files=tuple(files))


def _retire(folder: Path, public: str) -> int:
    """Saves the key as the next old key, and returns how many old keys there are then."""
    number = next(number for number in count() if not (folder / f"old_key_{number}").exists())
    if number and (folder / f"old_key_{number - 1}").read_text() == public:
        return number
    if (private := folder / PRIVATE_KEY).exists():
        replace_file(folder / f"old_private_{number}", read_text(private), 0o600)
    replace_file(folder / f"old_key_{number}", public, 0o644)
    return number + 1


def _endorse(folder: Path, old_keys: int, change: KeyChange) -> list[str]:
    stranded = []
    for number in range(old_keys):
        public = signing.public_key_text(signing.parse_public_key(read_text(folder / f"old_key_{number}")))
        private = folder / f"old_private_{number}"
        for stripped, name in (False, f"signature_{number}"), (True, f"signature_stripped_{number}"):
            if _is_endorsed(change, public):
                replace_file(folder / name, change.endorsements[public][stripped])
            elif private.exists():
                key = read_private_key(private)
                replace_file(folder / name, signing.sign_successor(key, change.new_key, stripped=stripped))
            else:
                (folder / name).unlink(missing_ok=True)  # it vouches for a key that is no longer ours
        if not (folder / f"signature_{number}").exists():
            stranded.append(f"old_key_{number}")
    return stranded
