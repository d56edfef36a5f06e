"""Apps and their versions. These structs are stored as JSON, so a field may be added but never renamed."""

import re
from typing import Literal

from msgspec import Struct

from musterd.errors import MusterdError
from musterd.model.jobs import InputFile, OutputFile
from musterd.model.result_options import Handling

DEFAULT_MAX_OUTPUT = OutputFile(open_name="").max_nbytes


class App(Struct, frozen=True, kw_only=True):
    id: int = 0
    name: str
    title: str = ""
    outputs: tuple[OutputFile, ...] = ()
    """The default for its jobs."""
    max_output: int = DEFAULT_MAX_OUTPUT
    """For outputs that are named later, by the app or by a job."""
    hr_type: Literal[0, 1, 2] = 0
    """Homogeneous redundancy: 1 fine, 2 coarse, 0 as the project's setting says."""
    homogeneous_app_version: bool = False
    min_version: int = 0
    beta: bool = False
    deprecated: bool = False
    non_cpu_intensive: bool = False
    fraction_done_exact: bool = False
    handling: Handling = Handling()


class Launch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the launcher runs: a program, or a command in an image. Files go by their open names."""

    program: str = ""
    files: tuple[str, ...] = ()
    """The version's other files that the task's folder gets."""
    checkpoint: str = ""
    env: tuple[str, ...] = ()
    """Each is NAME=VALUE."""
    image: str = ""
    image_name: str = ""
    """The one name under which an engine loads that file."""
    command: tuple[str, ...] = ()
    takes_nthreads: bool = False
    """It was added when a plan class's `--nthreads N` reached ordinary programs, and may count on that."""


class AppVersion(Struct, frozen=True, kw_only=True):
    id: int = 0
    app_id: int
    platform: str
    version_num: int
    plan_class: str = ""
    files: tuple[InputFile, ...]
    api_version: str = ""
    beta: bool = False
    deprecated: bool = False
    min_client_version: int = 0
    max_client_version: int = 0
    file_prefix: str = ""
    is_wrapper: bool = False
    needs_network: bool = False
    dont_throttle: bool = False
    launcher_revision: int = 0
    """0: no launcher, or the first, which neither cleans its folder nor times a volunteer's task."""
    checkpoint: str = ""
    """The file from which an ordinary program resumes."""
    pinned_only: bool = False
    """It runs only the jobs that ask for its number."""
    launch: Launch | None = None
    """None without a launcher, or with one that is a shell script."""

    @property
    def label(self) -> str:
        plan_class = f" ({self.plan_class})" if self.plan_class else ""
        return f"{version_text(self.version_num)} for {self.platform}{plan_class}"


def parse_version(text: str) -> int:
    """As BOINC numbers versions: 1.5 and 1.05 are both 105, and a whole number stands for itself."""
    match = re.fullmatch(r"([0-9]{1,7})(?:\.([0-9]{1,2}))?", text.strip())
    number = 0 if not match else 100 * int(match[1]) + int(match[2]) if match[2] else int(match[1])
    if not number:
        raise MusterdError(f"{text!r} is not a version: write one such as 1.02, from 0.01 up")
    return number


def version_text(version_num: int) -> str:
    return f"{version_num // 100}.{version_num % 100:02}"


def anonymous_version_id(app_id: int, resource: int) -> int:
    """Stands in for a version id where the host brings its own program."""
    return -(app_id * 16 + resource)
