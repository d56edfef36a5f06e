"""Writes the references for commands and settings from the code. Run it with `make docs`.

Each page keeps its own introduction, and everything below MARKER is replaced.
"""

import ast
import inspect
import json
import re
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin

import msgspec
import typer

from musterd.cli import _app
from musterd.queues.policy import Policy
from musterd.settings import Settings

MARKER = "<!-- `make docs` writes the rest of this page from the code. -->\n"
TITLES = {"lifecycle": "Retries, validation and retention"}


def row(*cells):
    escaped = (re.sub(r"`[^`]*`|<", lambda m: m[0] if m[0] != "<" else "&lt;", cell) for cell in cells)
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in escaped) + " |"


def all_commands(command=None, path="musterd"):
    command = command or typer.main.get_command(_app)
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from all_commands(child, f"{path} {name}")


def paragraph(text):
    """In a command's help, a backspace starts text whose lines must be kept."""
    return f"```{text[1:]}\n```" if text.startswith("\b") else text.replace("<", "&lt;")


def commands():
    found = dict(all_commands())
    yield from ("| Command | What it does |", "|---|---|")
    for path, command in found.items():
        if path.count(" ") == 1:
            yield row(f"[`{path.split()[1]}`](#{path.replace(' ', '-')})", command.help.split("\n\n")[0])
    for path, command in found.items():
        context = typer.Context(command, info_name=path)
        yield f"\n{'###' if path.count(' ') > 1 else '##'} {path}\n"
        paragraphs = inspect.cleandoc(command.help).split("\n\n")
        yield "\n\n".join(map(paragraph, paragraphs))
        records = [record for each in command.params if (record := each.get_help_record(context))]
        if records:
            yield from ("", "| Argument or option | Meaning |", "|---|---|")
            for name, text in records:
                # Typer shows a value that has no name by its Python type.
                name = re.sub(r" <[^|]*>$", " VALUE" if name.startswith("-") else "", name)
                yield row(f"`{name}`", text)


def descriptions(group):
    """A setting is described by the comment on its line, or by the string below it."""
    found = {}
    for kind in group.__mro__[: group.__mro__.index(msgspec.Struct)]:
        source = inspect.getsource(kind)
        body = ast.parse(source).body[0].body
        for field, after in zip(body, [*body[1:], None], strict=True):
            if isinstance(field, ast.AnnAssign):
                comment = source.splitlines()[field.end_lineno - 1].partition("  # ")[2]
                found[field.target.id] = after.value.value if isinstance(after, ast.Expr) else comment
    return found


def default(group, field):
    value = field.default
    if group == "queues" and value is None:  # "not given", so the policy's own default applies
        value = getattr(Policy(), field.name, getattr(Policy().prime, field.name, None))
    if value in (None, "", ()) or isinstance(value, msgspec.Struct):
        return "none"
    return f"`{json.dumps(value).removesuffix('.0')}`"


def choices(kind):
    if get_origin(kind) is Literal:
        return [f"`{word}`" for word in get_args(kind)]
    return [word for part in get_args(kind) for word in choices(part)]


def allowed(kind):
    if get_origin(kind) is Annotated and 0 < ((bounds := get_args(kind)[1]).le or 0) <= 1_000_000:
        return f"From {bounds.ge:,} to {bounds.le:,}."
    return f"Values: {', '.join(choices(kind))}." if choices(kind) else ""


def settings():
    for group in msgspec.structs.fields(Settings):
        described = descriptions(group.type)
        yield f"## {TITLES.get(group.name, group.name.capitalize())}\n"
        yield from ("| Name | Default | Meaning |", "|---|---|---|")
        for field in msgspec.structs.fields(group.type):
            meaning = f"{described[field.name]} {allowed(field.type)}"
            yield row(f"`{field.name}`", default(group.name, field), meaning)
        yield ""


def pages():
    """Each page's path, and the text that it should have."""
    for write in commands, settings:
        path = Path(__file__).parent / "reference" / f"{write.__name__}.md"
        introduction = path.read_text(encoding="utf-8").partition(MARKER)[0]
        yield path, introduction + MARKER + "\n" + "\n".join(write()).rstrip() + "\n"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")
