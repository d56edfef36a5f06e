"""The launcher for Windows, under wine."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from musterd.launcher.build import launcher_path
from musterd.model.apps import Launch
from musterd.model.launcher import Failure, walltime_args
from tests.support.commands import wait_for
from tests.support.programs import require
from tests.support.slot import Slot, has_ended, working_in

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PROGRAM = "my prögram.exe"


def as_the_client_names(name):
    """It hands UTF-8 to Windows as if that were the local code page."""
    return name.encode().decode("cp1252")


class WineSlot(Slot):
    def spawn(self, command_line):
        (self.folder.parent / "command_line").write_text(f"launcher.exe {command_line} ")
        shutil.copy(launcher_path("windows_x86_64"), self.folder.parent / "launcher.exe")
        return subprocess.Popen(["wine", self.wine / "windows_client.exe"], cwd=self.folder)

    def use_script(self, name, *lines):
        self.launch = replace(self.launch, program=name, files=(PROGRAM,))
        self.files[name] = self.folder.parent / "script"
        self.files[name].write_text("".join(f"{line}\r\n" for line in lines))

    def beats(self):
        path = self.task / "beats"
        return path.stat().st_size if path.exists() else 0

    def is_still(self):
        before = self.beats()
        time.sleep(0.5)  # it writes every 20 ms
        return self.beats() == before

    def start_orphan(self, flags=""):
        """Returns the processes in the task's folder."""
        self.start(f"{flags} orphan")
        wait_for(self.beats)
        return working_in(self.task)


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    require("wine", "wine")
    pytest.importorskip("ziglang")
    folder = tmp_path_factory.mktemp("wine")
    for name in ("windows_client", "windows_program"):
        source = Path(__file__).with_name(f"{name}.c")
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu", "-s", "-O1"]
        subprocess.run([*compiler, "-o", folder / f"{name}.exe", source], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WINEPREFIX", str(folder / "prefix"))
        patch.setenv("WINEDEBUG", "-all")
        patch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=")  # no downloads
        patch.setenv("LC_ALL", "C.UTF-8")
        patch.delenv("DISPLAY", raising=False)
        subprocess.run(["wine", "wineboot"], check=True)
        with subprocess.Popen(["wine", "cmd"], stdin=subprocess.PIPE):  # keeps wine's server up
            yield folder
        subprocess.run(["wineserver", "--kill"])  # this prefix's own
    shutil.rmtree(folder / "prefix")


@pytest.fixture
def slot(wine, tmp_path):
    with WineSlot(tmp_path / "Zoë's data" / "a slöt", Launch(program=PROGRAM, checkpoint="state")) as slot:
        slot.wine, slot.files = wine, {as_the_client_names(PROGRAM): wine / "windows_program.exe"}
        yield slot


def test_arguments_arrive_as_on_other_systems(slot):
    words = ["a  b", 'say "x"', "it's", '{"k":1}', "a\\", "c d\\", 'e\\"f', "x>y&z", "%PATH%", "*", "é ü ж"]
    args = " ".join(f"'{word}'" if " " in word else word for word in words)
    assert slot.run(f"print {args}") == {"stdout": "".join(f"[{word}]" for word in words) + "\n"}


def test_the_environment(slot):
    slot.init_data["ncpus"] = 3
    slot.launch = replace(slot.launch, env=("TEXT=é = ж",))
    assert slot.run("env TEXT OMP_NUM_THREADS") == {"stdout": "[é = ж][3]\n"}


def test_files_with_spaces_and_accents(slot, tmp_path):
    (tmp_path / "données").mkdir()
    (tmp_path / "données" / "ж 1.txt").write_text("packed")
    (tmp_path / "input").write_text("sent")
    slot.inputs = {
        as_the_client_names("dé jà"): tmp_path / "données",
        as_the_client_names("é 1"): tmp_path / "input",
    }
    slot.outputs = ["ré sultat.txt", "dé jà/"]
    assert slot.run("copy 'é 1' 'ré sultat.txt'") == {"ré sultat.txt": "sent", "dé jà/ж 1.txt": "packed"}


def test_a_failure(slot):
    assert slot.run("exit 7") == Failure(7, "its program exited with status 7")
    assert slot.stderr.startswith("oops")


def test_a_crash(slot):
    assert slot.run("crash").exit_status == 0xC0000005 - 2**32


def test_a_missing_output_and_the_account_key(slot):
    slot.outputs = ["out.xml"]
    assert slot.run("print") == Failure(0, "its output out.xml is missing")
    assert "account key" in slot.run("copy ..\\init_data.xml out.xml").reason


def test_a_batch_file_with_progress_and_a_checkpoint(slot):
    slot.use_script(
        "my script.bat",
        "@echo off",
        "if exist state (echo resumed %1 %2& exit /b 0)",
        "echo 25%% > fraction_done",
        "echo saved > state",
        'for %%p in (*.exe) do "%%p" beat',
    )
    slot.start("one 'two & three'")
    wait_for(lambda: slot.status("fraction_done") == 0.25 and slot.status("checkpoint_cpu_time"))
    slot.quit()
    assert slot.run("one 'two & three'") == {"stdout": 'resumed one "two & three"\n'}


def test_a_batch_files_status(slot):
    slot.use_script("fail.cmd", "@exit /b 3")
    assert slot.run().exit_status == 3


@pytest.mark.parametrize("command", ["quit", "abort"])
def test_orders_reach_an_orphan(slot, command):
    processes = slot.start_orphan()
    slot.send("suspend")
    wait_for(slot.is_still)
    slot.send("resume")
    wait_for(lambda: not slot.is_still())
    slot.send("suspend")
    slot.quit(command)
    assert len(processes) >= 2
    wait_for(lambda: all(map(has_ended, processes)))


def test_an_orphan_ends_with_the_program(slot):
    slot.start_orphan()
    (slot.task / "go").touch()
    assert slot.finish() == {"stdout": ""}
    wait_for(lambda: not working_in(slot.task))


@pytest.mark.parametrize("victim", ["windows_client.exe", "launcher.exe"])
def test_an_orphan_ends_with_the_client_or_the_launcher(slot, victim):
    processes = slot.start_orphan()
    for process in working_in(slot.folder) + processes:
        if process.name() == victim:
            process.kill()
    wait_for(lambda: not working_in(slot.task))
    assert not (slot.folder / "boinc_finish_called").exists()


def test_the_walltime(slot):
    assert slot.run(f"{walltime_args(1)} orphan") == Failure(124, "it ran past its walltime of 1 s")


DISTROS = (
    "<distro><distro_name>Plain</distro_name></distro>"
    "<distro><distro_name>Off</distro_name><disallowed/><docker_version>1</docker_version></distro>"
    "<distro><distro_name>Debian</distro_name><docker_version>5</docker_version><docker_type>2</docker_type>"
    "</distro>"
)


@pytest.mark.parametrize(
    ("host", "path", "start"),
    [
        (f"<wsl>{DISTROS}</wsl>", "windows/system32/wsl.exe", "[-d][Debian][-u][root][--exec][podman]"),
        ("<use_wslc/>", "Program Files/WSL/wslc.exe", ""),
    ],
)
def test_the_commands_for_a_container(slot, wine, monkeypatch, host, path, start):
    """No container runs here: the engine is a stand-in that notes its arguments."""
    (engine := Path(os.environ["WINEPREFIX"], "drive_c", path)).parent.mkdir(exist_ok=True)
    shutil.copy(wine / "windows_program.exe", engine)
    slot.launch = Launch(image="image.tar.gz", image_name="localhost/musterd:1", command=("true",))
    slot.files = {"image.tar.gz": wine / "windows_program.exe"}
    slot.init_data |= {"host_info": host, "rsc_memory_bound": 1e8}
    slot.start()
    assert slot.process.wait(120) == 1
    assert slot.stderr.endswith("musterd: cannot start the container\n")
    commands = (slot.folder.parent / "engine.log").read_text().splitlines()
    assert any(each.startswith(f"{start}[image][load][--input]") for each in commands)
    run = next(each for each in commands if each.startswith(f"{start}[run]"))
    assert "[--network][none]" in run
    assert "[--memory][100000000]" in run
    assert f"{'/mnt/c/a slot' if start else 'a slöt'}/musterd_task:/task]" in run
    assert commands[-1] == f"{start}[image][rm][localhost/musterd:1]"
