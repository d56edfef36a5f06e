import hashlib
from pathlib import Path

import pytest
from msgspec.structs import replace

from musterd.apps import key_rotation
from musterd.apps.catalog import load_versions
from musterd.boinc import signing
from musterd.errors import MusterdError
from musterd.project.keys import Keys
from tests.fixtures.commands import QuickCli
from tests.support.catalog import add_app, input_file


@pytest.fixture
async def keys(project, connection):
    keys = Keys.load(project.keys_folder)
    signature = signing.sign(keys.private_key(), input_file("run").md5)
    await add_app(
        connection, versions=[{"files": (input_file("run", main_program=True, signature=signature),)}]
    )
    return keys


def follows(old, new, client_version):
    """Whether a client that holds the old key accepts the new one."""
    text = new.code_sign_public.strip() if client_version >= 70000 else new.code_sign_public
    signature = new.rotation_signature(old.code_sign_public, client_version)
    return signature is not None and old.verifies(hashlib.md5(text.encode()).hexdigest(), signature)


async def programs_verify(connection, keys):
    (version,) = await load_versions(connection)
    return all(keys.verifies(file.md5, file.signature) for file in version.files)


async def test_holders_of_every_earlier_key_follow(keys, connection, cli):
    cli("keys", "rotate")
    second = Keys.load(keys.folder)
    assert await key_rotation.rotate_code_key(connection, keys.folder) == []
    third = Keys.load(keys.folder)
    assert len({each.code_sign_public for each in (keys, second, third)}) == 3
    assert all(follows(old, third, client) for old in (keys, second) for client in (61000, 80000))
    assert await programs_verify(connection, third)
    assert (keys.folder / "old_private_0").stat().st_mode & 0o077 == 0

    (keys.folder / "old_private_0").unlink()
    assert await key_rotation.rotate_code_key(connection, keys.folder) == ["old_key_0"]
    assert Keys.load(keys.folder).rotation_signature(keys.code_sign_public, 80000) is None


async def test_an_interrupted_change_is_finished_by_the_next_run(keys, connection):
    (keys.folder / "code_sign_public.new").mkdir()  # its draft cannot be written
    with pytest.raises(OSError):
        await key_rotation.rotate_code_key(connection, keys.folder)
    (keys.folder / "code_sign_public.new").rmdir()
    await key_rotation.rotate_code_key(connection, keys.folder)
    new = Keys.load(keys.folder)
    assert follows(keys, new, 80000) and await programs_verify(connection, new)
    assert new.private_key() and not (keys.folder / "old_key_1").exists()


async def test_a_program_that_we_never_signed_stops_it(keys, connection):
    await add_app(connection, "foreign")
    before = sorted(keys.folder.iterdir())
    with pytest.raises(MusterdError, match="foreign_program"):
        await key_rotation.rotate_code_key(connection, keys.folder)
    assert sorted(keys.folder.iterdir()) == before


@pytest.fixture
def offline(keys, musterd, capsys, tmp_path):
    """Takes the private key away. Its commands run where there is no project."""
    (keys.folder / "code_sign_private").rename("first")
    return QuickCli(capsys, "-C", tmp_path, "keys", "sign")


async def test_a_key_that_is_kept_offline_is_changed_twice(keys, connection, musterd, offline):
    assert "musterd keys export" in await musterd.refused("keys", "rotate")
    held = [keys]
    for name, earlier in ("second", ["--key=first"]), ("third", ["--key=first", "--key=second"]):
        await musterd("keys", "export", f"{name}.json")
        await offline(f"{name}.json", *earlier, "--new-key", name)
        for _ in range(2):
            assert "attach again" not in (await musterd("keys", "rotate", "--signed", f"{name}.json")).out
        new = Keys.load(keys.folder)
        assert all(follows(old, new, client) for old in held for client in (61000, 80000))
        assert await programs_verify(connection, new) and not await programs_verify(connection, held[-1])
        held.append(new)
    assert new.verifies("0" * 32, signing.sign(key_rotation.read_private_key(Path("third")), "0" * 32))
    assert not list(keys.folder.glob("*private*")) and not (keys.folder / "old_key_2").exists()
    assert Path("third").stat().st_mode & 0o077 == 0
    assert "for another key" in await musterd.refused("keys", "rotate", "--signed", "second.json")


async def test_a_change_that_is_not_whole_changes_nothing(keys, connection, musterd, offline):
    await musterd("keys", "export", "change")
    assert "has not signed" in await musterd.refused("keys", "rotate", "--signed", "change")
    assert "is not a file that" in await musterd.refused("keys", "rotate", "--signed", "first")
    with pytest.raises(MusterdError, match="one of the old ones"):
        await offline("change", "--key=first", "--new-key=first")
    await offline("change", "--key=first", "--new-key=second")
    with pytest.raises(MusterdError, match="none of these keys"):
        await offline("change", "--key=second", "--new-key=third")

    late = input_file("late", b"added since the export", main_program=True)
    late = replace(late, signature=signing.sign(key_rotation.read_private_key(Path("first")), late.md5))
    await add_app(connection, "late", versions=[{"files": (late,)}])
    before = await load_versions(connection), sorted(keys.folder.iterdir())
    assert "no signature for late" in await musterd.refused("keys", "rotate", "--signed", "change")
    assert (await load_versions(connection), sorted(keys.folder.iterdir())) == before

    await add_app(connection, "foreign")
    await musterd("keys", "export", "again")
    with pytest.raises(MusterdError, match="foreign_program"):
        await offline("again", "--key=first", "--new-key=third")
    assert not Path("third").exists()
