import hashlib
import re
from xml.sax.saxutils import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from musterd.boinc import signing
from musterd.boinc.xml_text import escape
from musterd.errors import MusterdError
from musterd.project.keys import Keys, create_keys

MD5 = hashlib.md5(b"program").hexdigest()


@pytest.fixture
def keys(tmp_path):
    create_keys(tmp_path)
    return Keys.load(tmp_path)


def as_a_client_reads(key_text, signature):
    """Textbook RSA on the text forms, with no library in between."""
    assert re.fullmatch(r"1024\n([0-9a-f]{64}\n){8}\.\n", key_text)
    assert re.fullmatch(r"([0-9a-f]{64}\n){4}\.\n", signature)
    lines = key_text.split()
    modulus, exponent = int("".join(lines[1:5]), 16), int("".join(lines[5:9]), 16)
    block = pow(int("".join(signature.split()[:4]), 16), exponent, modulus).to_bytes(128)
    assert block[:96] == b"\0\1" + b"\xff" * 93 + b"\0"
    return block[96:].decode()


def test_a_signature_is_the_padded_hex_md5(keys):
    signature = signing.sign(keys.private_key(), MD5)
    assert as_a_client_reads(keys.code_sign_public, signature) == MD5
    assert keys.verifies(MD5, signature)
    assert signing.normalise_signature(signature.replace("\n", "\r\n").upper()) == signature
    assert not keys.verifies(MD5[::-1], signature)
    assert not keys.verifies(MD5, signing.sign(signing.generate_key(), MD5))
    assert not keys.verifies(MD5, "not hex")


def test_secrets_are_private_and_the_signing_key_may_be_elsewhere(keys, tmp_path):
    for name in "code_sign_private", "upload_secret":
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    (tmp_path / "code_sign_private").unlink()
    create_keys(tmp_path)
    assert Keys.load(tmp_path) == keys
    with pytest.raises(MusterdError, match="code_sign_private is not here"):
        keys.private_key()


@pytest.mark.parametrize("name", ["code_sign_public", "upload_secret"])
def test_a_damaged_key_is_named(keys, tmp_path, name):
    (tmp_path / name).write_text((tmp_path / name).read_text()[:40])
    with pytest.raises(MusterdError, match=f"{name} is damaged"):
        Keys.load(tmp_path)


def test_an_old_key_vouches_for_the_new_one_as_each_client_expects(keys, tmp_path):
    old, new = signing.generate_key(), keys.code_sign_public
    old_text = signing.public_key_text(old.public_key())
    (tmp_path / "old_key_0").write_text(old_text)
    (tmp_path / "signature_0").write_text(signing.sign_successor(old, new, stripped=False))
    (tmp_path / "signature_stripped_0").write_text(signing.sign_successor(old, new, stripped=True))
    keys = Keys.load(tmp_path)
    for client_version, signed in (61258, new), (70000, new.strip()):
        signature = keys.rotation_signature(old_text.strip(), client_version)
        assert as_a_client_reads(old_text, signature) == hashlib.md5(signed.encode()).hexdigest()
    assert keys.rotation_signature(new, 70000) is None


@settings(derandomize=True, deadline=None)
@given(st.text(st.sampled_from('ab <>&";é😀\n\0')), st.integers(0, 30))
def test_escaped_text_fits_its_limit_and_reads_back(text, limit):
    def read(escaped):
        assert not re.search(rb"[<>\n\0]|&(?!(?:lt|gt|amp|quot);)", escaped)
        return unescape(escaped.decode(), {"&quot;": '"'})

    whole, cut = escape(text), escape(text, limit)
    assert read(whole) == text.replace("\n", " ").replace("\0", "")
    assert read(whole).startswith(read(cut))
    assert min(limit - 5, len(whole)) <= len(cut) <= limit
