"""musterd check"""

import typer

from musterd.admin.check import find_violations
from musterd.cli.common import JsonOption, SetOption, open_project, print_json, printable, with_connection
from musterd.files.open import open_files
from musterd.project.queue_policy import load_policy


def command(as_json: JsonOption = False, overrides: SetOption = None) -> None:
    """Verify the settings, the database and the stored files. Exits with 1 if anything is wrong."""
    project = open_project(overrides)
    load_policy(project.folder, project.settings.queues)
    files = open_files(project)
    violations = with_connection(
        project, lambda connection: find_violations(connection, files, project.settings)
    )
    if as_json:
        print_json({"violations": violations})
    elif not violations:
        print("No problems found.")
    else:
        for violation in violations:
            more = violation.count - len(violation.examples)
            examples = ", ".join(map(str, violation.examples)) + (f" and {more} more" if more else "")
            print(printable(f"{violation.problem}: {examples}"))
    raise typer.Exit(bool(violations))
