"""Each kind of file that people write, in the encodings in which their editors save it."""

import pytest

from musterd.boinc.preferences_file import read_preferences
from musterd.dispatch.plan_classes.reading import read_plan_classes
from musterd.project.keys import Keys, create_keys
from musterd.settings.toml_files import read_toml
from musterd.text_files import read_text

pytestmark = pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])


@pytest.mark.parametrize("text", ["é", "€5", "°C", "* Noël\n", "a,Größe\n", "año", "ÉÀ", "2\u00a0000", ""])
def test_a_short_file(tmp_path, encoding, text):
    (tmp_path / "file").write_text(text, encoding, newline="\r\n")
    assert read_text(tmp_path / "file") == text


def test_toml(tmp_path, encoding):
    (tmp_path / "file").write_text("long_name = 'Köln'", encoding)
    assert read_toml(tmp_path / "file")[0] == {"long_name": "Köln"}


@pytest.mark.parametrize("prolog", ["", '<?xml version="1.0" encoding="UTF-8"?>\n'])
def test_xml(encoding, prolog):
    text = f"{prolog}<project_preferences><colour>grün</colour></project_preferences>"
    assert "grün" in read_preferences(text.encode(encoding), "file", 0)[1]
    text = f"{prolog}<plan_classes><!-- für alle --><plan_class><name>a</name></plan_class></plan_classes>"
    assert list(read_plan_classes(text.encode(encoding), "file").classes) == ["a"]


def test_keys(tmp_path, encoding):
    create_keys(tmp_path)
    before = Keys.load(tmp_path)
    private = before.private_key().private_numbers()
    for path in tmp_path.iterdir():
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert Keys.load(tmp_path) == before
    assert before.private_key().private_numbers() == private
