import msgspec

from docs import generate
from musterd.settings import Settings
from musterd.settings.loader import ALIASES


def test_the_generated_pages_are_current():
    for path, text in generate.pages():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is out of date: run `make docs`"


def test_every_command_argument_and_option_has_help():
    commands = dict(generate.all_commands())
    assert "musterd app add" in commands
    assert [path for path, command in commands.items() if not command.help] == []
    parameters = [(path, each) for path, command in commands.items() for each in command.params]
    assert [(path, each.name) for path, each in parameters if not (each.help or each.hidden)] == []


def test_every_setting_is_described():
    for group in msgspec.structs.fields(Settings):
        assert [name for name, text in generate.descriptions(group.type).items() if not text] == []
    page = {path.stem: text for path, text in generate.pages()}["settings"]
    assert [name for name in ALIASES if f"`{name}`" not in page] == []
