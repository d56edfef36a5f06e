import gzip
import io
import json
import lzma
import tarfile
from pathlib import Path

import pytest

from musterd.apps.images import Image
from musterd.errors import MusterdError
from tests.support.images import image_files, tar

LAYERS = ({"usr/bin/python3.12": b"python", "usr/bin/python3": b""}, {"./app/main.py": b"print(1)"}, {}, {})
FILES = image_files(*LAYERS, WorkingDir="/app")
PYTHON = ["python3", "/app/main.py"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def repacked(content, command=PYTHON, shipped=()):
    Path("image.tar").write_bytes(content)
    image = Image(Path("image.tar"))
    image.repack(copy := Path("copy"), image.command(command), shipped)
    return image, copy.read_bytes()


def test_however_it_was_saved_the_copy_is_the_same_and_has_only_our_name():
    image, copy = repacked(tar(FILES))
    dotted = tar({f"./{name}": content for name, content in FILES.items()})
    for same in (gzip.compress(tar(FILES), mtime=0), lzma.compress(tar(FILES)), dotted, copy):
        assert repacked(same)[1] == copy
    assert b"python:3.12" not in copy and copy.startswith(b"manifest.json")  # not compressed whole
    for other, content in ((image, copy), repacked(tar(image_files(*LAYERS, oci=True, WorkingDir="/app")))):
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            [manifest] = json.load(archive.extractfile("manifest.json"))
            assert manifest["RepoTags"] == [image.name] == [other.name] and len(manifest["Layers"]) == 4
            with tarfile.open(fileobj=archive.extractfile(manifest["Layers"][1])) as layer:
                assert layer.getnames() == ["./app/main.py"]


def test_the_command_is_the_images_own_unless_one_is_given():
    image, _ = repacked(tar(image_files(*LAYERS, Entrypoint=["python3"], Cmd=["-V"])), [])
    assert (image.command([]), image.command(["sh"])) == (("python3", "-V"), ("sh",))
    repacked(tar(FILES), ["python3.12", "main.py", "."], ["main.py"])
    repacked(tar(FILES), ["./run.sh"], ["run.sh"])


def test_its_processor_decides_the_platforms():
    image, _ = repacked(tar(image_files(*LAYERS, architecture="arm64")))
    assert image.platforms([]) == ["windows_arm64", "aarch64-unknown-linux-gnu", "arm64-apple-darwin"]
    for platform in ("x86_64-pc-linux-gnu", "aarch64-android-linux-gnu"):
        with pytest.raises(MusterdError, match=f"an image for arm64, and cannot run on {platform}"):
            image.platforms([platform])


@pytest.mark.parametrize(
    ("content", "command", "message"),
    [
        (b"", PYTHON, "is not a whole image"),
        (b"FROM python\n", PYTHON, "docker save -o"),
        (tar(LAYERS[0]), PYTHON, "an archive of files, not a saved image"),
        (tar(FILES)[:15000], PYTHON, "is not a whole image"),
        (gzip.compress(tar(FILES), mtime=0)[:-40], PYTHON, "is not a whole image"),
        (tar(FILES).replace(b"print(1)", b"print(2)"), PYTHON, "is not a whole image"),
        (tar(dict(list(FILES.items())[1:])), PYTHON, "is not a whole image"),
        (tar(FILES | {"manifest.json": b"[" * 10**5}), PYTHON, "is not a whole image"),
        (
            tar(FILES | {"manifest.json": b"[%b,%b]" % ((FILES["manifest.json"][1:-1],) * 2)}),
            PYTHON,
            "2 images",
        ),
        (tar(image_files(*LAYERS, os="windows")), PYTHON, "only those for Linux"),
        (tar(FILES), [], "give one after --"),
        (tar(FILES), ["python", "-V"], "has no program 'python'"),
        (tar(FILES), ["python3 /app/main.py"], "as separate words"),
        (tar(FILES), ["python3", "main.py"], "write /app/main.py"),
        (tar(FILES), ["./main.py"], "write /app/main.py"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(content, command, message):
    with pytest.raises(MusterdError, match=message):
        repacked(content, command)
