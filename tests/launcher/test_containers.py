"""The launcher runs a command in an image, under Podman."""

import os
import signal

import psutil
import pytest
from msgspec.structs import replace

from musterd.model.apps import Launch
from musterd.model.launcher import Failure, walltime_args
from tests.support.commands import wait_for
from tests.support.podman import images, import_image, own_store, podman
from tests.support.slot import Slot, working_in

pytestmark = pytest.mark.slow

NAME = "localhost/musterd:test"


class ContainerSlot(Slot):
    def __init__(self, folder, image):
        super().__init__(folder, Launch(image="image.tar", image_name=NAME, checkpoint="state"))
        self.files["image.tar"] = image
        self.init_data["rsc_memory_bound"] = 50 * 2**20

    def write(self, script):
        self.launch = replace(self.launch, command=("sh", "-c", script, "sh"))
        return self

    def start_waiting(self, script=":"):
        """Returns a grandchild of the command's."""
        self.write(f"{script}; (sleep 300 &); until [ -e go ]; do :; done").start()
        return wait_for(lambda: next((one for one in working_in(self.task) if one.name() == "sleep"), None))


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "image.tar"
    with own_store():
        import_image(NAME, [f"/usr/bin/{name}" for name in ("sh", "cat", "ln", "ls", "sleep", "tail")])
        podman("save", "--quiet", "-o", path, NAME)
        podman("image", "rm", NAME)
        yield path


@pytest.fixture
def slot(image, tmp_path):
    with ContainerSlot(tmp_path / "a slöt", image) as slot:
        yield slot


def is_clean():
    return not images() and not podman("ps", "--all", "--quiet")


def test_it_sees_its_folder_and_no_network_and_leaves_nothing(slot, tmp_path):
    (tmp_path / "in").write_text("sent\n")
    slot.inputs, slot.outputs = {"in": tmp_path / "in"}, ["stdout", "out"]
    slot.launch = replace(slot.launch, env=("TEXT=a b",))
    slot.write(
        'printf "[%s]" "$@" "$TEXT" $OMP_NUM_THREADS $(ls . /sys/class/net); cat in > out; echo oops >&2;'
        f"for f in ../init_data.xml /musterd/../init_data.xml {tmp_path}; do [ ! -e $f ] || exit 9; done"
    )
    outputs = slot.run("'two words' *")
    assert outputs == {"stdout": "[two words][*][a b][1][.:][in][/sys/class/net:][lo]", "out": "sent\n"}
    assert "oops" in slot.stderr
    assert is_clean()


def test_a_failure(slot):
    assert slot.write("exit 7").run() == Failure(7, "its program exited with status 7")


def test_a_link_returns_no_file_of_the_hosts(slot):
    slot.outputs = ["out"]
    assert "leaves the task's folder" in slot.write("ln -s /etc/passwd out").run().reason


def test_the_memory_limit(slot):
    assert "more than its 50 MB of memory" in slot.write("tail -n 1 /dev/zero").run().reason


def test_the_walltime(slot):
    assert slot.write("sleep 300").run(walltime_args(1)).exit_status == 124


def test_progress_orders_and_a_checkpoint(slot):
    sleeper = slot.start_waiting(
        "! cat state 2>/dev/null || exit 0; echo saved >state; echo .5 >fraction_done"
    )
    wait_for(lambda: slot.status("fraction_done") == 0.5 and slot.status("current_cpu_time") > 0.1)
    slot.send("suspend")
    wait_for(lambda: sleeper.status() == psutil.STATUS_STOPPED)
    slot.send("resume")
    wait_for(lambda: sleeper.status() != psutil.STATUS_STOPPED)
    slot.send("suspend")
    slot.quit()
    assert not sleeper.is_running()
    assert is_clean()
    assert slot.run() == {"stdout": "saved\n"}


def test_the_image_stays_while_another_task_uses_it(slot, image, tmp_path):
    slot.start_waiting()
    with ContainerSlot(tmp_path / "other", image) as other:
        assert other.write("echo other").run() == {"stdout": "other\n"}
    (slot.task / "go").touch()
    assert slot.finish() == {"stdout": ""}
    assert is_clean()


def test_the_container_ends_with_the_launcher(slot):
    sleeper = slot.start_waiting()
    os.kill(slot.process.pid, signal.SIGKILL)
    wait_for(lambda: not sleeper.is_running() and not podman("ps", "--all", "--quiet"))
    assert slot.write("echo again").run() == {"stdout": "again\n"}
    assert is_clean()
