"""Keys and signatures in the text forms that BOINC clients and tools read."""

import hashlib
import hmac
from binascii import hexlify
from collections.abc import Callable

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import padding, rsa, utils

from musterd.errors import MusterdError

PrivateKey = rsa.RSAPrivateKey
PublicKey = rsa.RSAPublicKey

KEY_BITS = 1024  # the client's key fields have this fixed size
_FULL = KEY_BITS // 8
_HALF = _FULL // 2
_PUBLIC_WIDTHS = (_FULL, _FULL)
_PRIVATE_WIDTHS = (_FULL, _FULL, _FULL, _HALF, _HALF, _HALF, _HALF, _HALF)
_DIGITS_PER_LINE = 64
_CERTIFICATE_BYTES = 16


class BadKey(MusterdError):
    """Text that is not a key in BOINC's format."""


def generate_key() -> PrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=KEY_BITS)


def public_key_text(key: PublicKey) -> str:
    numbers = key.public_numbers()
    return _key_text((numbers.n, numbers.e), _PUBLIC_WIDTHS)


def private_key_text(key: PrivateKey) -> str:
    own = key.private_numbers()
    public = own.public_numbers
    return _key_text((public.n, public.e, own.d, own.p, own.q, own.dmp1, own.dmq1, own.iqmp), _PRIVATE_WIDTHS)


def parse_public_key(text: str) -> PublicKey:
    try:
        n, e = _key_numbers(text, _PUBLIC_WIDTHS)
        return rsa.RSAPublicNumbers(e, n).public_key()
    except ValueError:
        raise BadKey(f"not a {KEY_BITS}-bit public key in BOINC's format") from None


def parse_private_key(text: str) -> PrivateKey:
    try:
        n, e, d, p, q, dmp1, dmq1, iqmp = _key_numbers(text, _PRIVATE_WIDTHS)
        return rsa.RSAPrivateNumbers(p, q, d, dmp1, dmq1, iqmp, rsa.RSAPublicNumbers(e, n)).private_key()
    except ValueError:
        raise BadKey(f"not a {KEY_BITS}-bit private key in BOINC's format") from None


def sign(key: PrivateKey, md5: str) -> str:
    """The signature of the data with this hex MD5: a hex block that ends with its `.` line."""
    return _hex_block(key.sign(md5.encode(), padding.PKCS1v15(), utils.NoDigestInfo()))


def verify(key: PublicKey, md5: str, signature: str) -> bool:
    try:
        signed = key.recover_data_from_signature(_block_bytes(signature), padding.PKCS1v15(), None)
    except (InvalidSignature, ValueError):
        return False
    return signed == md5.encode()


def normalise_signature(signature: str) -> str:
    """A verified signature as clients need it, whatever spacing and line ends it was saved with."""
    return _hex_block(_block_bytes(signature))


def sign_successor(old_key: PrivateKey, new_key_text: str, *, stripped: bool) -> str:
    """Signs a new code-signing key. Clients from 7.0 on check its text stripped, older ones whole."""
    text = new_key_text.strip() if stripped else new_key_text
    return sign(old_key, hashlib.md5(text.encode()).hexdigest())


def certifier(secret: bytes) -> Callable[[bytes, int], bytes]:
    """`upload_certificate` for one secret, which is then set up only once."""
    keyed = hashlib.blake2b(key=secret, digest_size=_CERTIFICATE_BYTES).copy

    def certify(name: bytes, max_nbytes: int) -> bytes:
        state = keyed()
        state.update(b"%d %b" % (max_nbytes, name))
        return hexlify(state.digest())

    return certify


def upload_certificate(secret: bytes, name: bytes, max_nbytes: int) -> bytes:
    """The right to upload one file, as 32 hex digits with no line end. Clients only echo it."""
    text = b"%d %b" % (max_nbytes, name)
    return hashlib.blake2b(text, key=secret, digest_size=_CERTIFICATE_BYTES).hexdigest().encode()


def is_certified(secret: bytes, name: bytes, max_nbytes: int, certificate: bytes) -> bool:
    echoed = certificate.strip(b". \t\r\n")
    return hmac.compare_digest(echoed, upload_certificate(secret, name, max_nbytes))


def _key_text(numbers: tuple[int, ...], widths: tuple[int, ...]) -> str:
    data = b"".join(number.to_bytes(width) for number, width in zip(numbers, widths, strict=True))
    return f"{KEY_BITS}\n{_hex_block(data)}"


def _key_numbers(text: str, widths: tuple[int, ...]) -> list[int]:
    bits, block = text.split(maxsplit=1)
    data = _block_bytes(block)
    if int(bits) != KEY_BITS or len(data) != sum(widths):
        raise ValueError("wrong size")
    numbers = []
    for width in widths:
        numbers.append(int.from_bytes(data[:width]))
        data = data[width:]
    return numbers


def _hex_block(data: bytes) -> str:
    return data.hex("\n", -_DIGITS_PER_LINE // 2) + "\n.\n"


def _block_bytes(block: str) -> bytes:
    return bytes.fromhex(block.strip().removesuffix("."))
