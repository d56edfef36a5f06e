"""A project's key folder. File names are those of a BOINC project, so its keys can be copied in."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self, TypeVar

from musterd.boinc import signing
from musterd.errors import MusterdError
from musterd.fsync import make_folder, write_new
from musterd.text_files import read_text

PUBLIC_KEY = "code_sign_public"
PRIVATE_KEY = "code_sign_private"
UPLOAD_SECRET = "upload_secret"

_SECRET_BYTES = 32
_FIRST_CLIENT_THAT_STRIPS = 70000

T = TypeVar("T")


def create_keys(folder: Path) -> None:
    """Makes the keys that `folder` lacks. A public key without its private half is left as it is."""
    make_folder(folder)
    if not (folder / PUBLIC_KEY).exists():
        if not (folder / PRIVATE_KEY).exists():
            write_new(folder / PRIVATE_KEY, signing.private_key_text(signing.generate_key()), 0o600)
        private = _read(folder / PRIVATE_KEY, signing.parse_private_key)
        write_new(folder / PUBLIC_KEY, signing.public_key_text(private.public_key()), 0o644)
    if not (folder / UPLOAD_SECRET).exists():
        write_new(folder / UPLOAD_SECRET, secrets.token_hex(_SECRET_BYTES) + "\n", 0o600)


@dataclass(frozen=True)
class Keys:
    folder: Path
    code_sign_public: str
    """The key's text, with its last line end."""
    upload_secret: bytes = field(repr=False)
    _rotation_signatures: dict[tuple[str, bool], str] = field(repr=False)
    """(An old key's stripped text, whether the client strips) -> its signature of the current key."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(
            folder,
            _read(folder / PUBLIC_KEY, _normalize_public_key),
            _read(folder / UPLOAD_SECRET, _parse_secret),
            _read_rotation_signatures(folder),
        )

    def rotation_signature(self, old_key_text: str, client_version: int) -> str | None:
        """What makes a client that holds an earlier key accept the current one, if we have it."""
        return self._rotation_signatures.get(
            (old_key_text.strip(), client_version >= _FIRST_CLIENT_THAT_STRIPS)
        )

    def private_key(self) -> signing.PrivateKey:
        """Read only when a program is to be signed, since it may be kept off the server."""
        path = self.folder / PRIVATE_KEY
        if not path.exists():
            raise MusterdError(f"{path} is not here: put it back, or sign each file where the key is kept")
        key = _read(path, signing.parse_private_key)
        if signing.public_key_text(key.public_key()) != self.code_sign_public:
            raise MusterdError(f"{path} does not belong to {PUBLIC_KEY}: restore the matching pair")
        return key

    def verifies(self, md5: str, signature: str) -> bool:
        """Whether clients will accept `signature` for the file with this MD5."""
        return signing.verify(signing.parse_public_key(self.code_sign_public), md5, signature)


def _read_rotation_signatures(folder: Path) -> dict[tuple[str, bool], str]:
    signatures = {}
    for number in count():
        old_path = folder / f"old_key_{number}"
        if not old_path.exists():
            break
        old_key = _read(old_path, _normalize_public_key).strip()
        for stripped, name in (False, f"signature_{number}"), (True, f"signature_stripped_{number}"):
            if (folder / name).exists():
                signatures[old_key, stripped] = _read(folder / name, signing.normalise_signature)
    return signatures


def _normalize_public_key(text: str) -> str:
    return signing.public_key_text(signing.parse_public_key(text))


def _parse_secret(text: str) -> bytes:
    secret = bytes.fromhex(text)
    if not _SECRET_BYTES <= len(secret) <= 2 * _SECRET_BYTES:
        raise ValueError(f"not {2 * _SECRET_BYTES} to {4 * _SECRET_BYTES} hex digits")
    return secret


def _read(path: Path, parse: Callable[[str], T]) -> T:
    try:
        return parse(read_text(path))
    except OSError as error:
        raise MusterdError(f"cannot read {path}: {error.strerror}; restore it from a backup") from None
    except (signing.BadKey, ValueError) as error:
        raise MusterdError(f"{path} is damaged ({error}); restore it from a backup") from None
