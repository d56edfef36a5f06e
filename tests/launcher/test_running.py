"""The launcher starts, controls and measures a program."""

import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest
from msgspec.structs import replace

from musterd.model.apps import Launch
from musterd.model.launcher import (
    STATUS_FILE,
    Failure,
    cluster_args,
    read_failure,
    read_status,
    walltime_args,
)
from tests.support.commands import wait_for
from tests.support.slot import has_ended

ENDLESS = "sleep 300 & echo $! > pid.new; mv pid.new pid; wait"
# Its parent ends, and it leaves the program's process group.
ORPHAN = (
    f"({sys.executable} -ISc 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(300)'"
    " > pid.new &); until [ -s pid.new ]; do sleep 0.05; done; mv pid.new pid"
)


def started_process(slot, script, args=""):
    slot.write(script).start(args)
    wait_for((slot.task / "pid").exists)
    return psutil.Process(int((slot.task / "pid").read_text()))


def interrupt(slot, script, args=""):
    started_process(slot, f"{script}; {ENDLESS}", args)
    slot.quit()


def test_passes_arguments_and_keeps_both_streams(slot):
    outputs = slot.write('printf "[%s]" "$@"; echo oops >&2').run("'two words' * é --musterd-threads=9")
    assert outputs == {"stdout": "[two words][*][é][--musterd-threads=9]"}
    assert slot.stderr == "oops\n"


@pytest.mark.parametrize(
    ("gpu", "variables"), [("", "- - -"), ("NVIDIA", "2 2 -"), ("ATI", "2 - 2"), ("other", "2 - -")]
)
def test_the_environment_has_threads_the_gpu_and_the_versions_own(slot, gpu, variables):
    slot.init_data |= {"ncpus": "4.000000", "gpu_type": gpu, "gpu_device_num": 2 if gpu else -1}
    slot.launch = replace(slot.launch, env=("MKL_NUM_THREADS=1", "TEXT=a  'b'=$c\n"))
    slot.write(
        'echo "$OMP_NUM_THREADS $MUSTERD_THREADS $MKL_NUM_THREADS $TEXT"'
        "${MUSTERD_GPU--} ${CUDA_VISIBLE_DEVICES--} ${HIP_VISIBLE_DEVICES--}"
    )
    assert slot.run() == {"stdout": f"4 4 1 a  'b'=$c\n{variables}\n"}


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -s KILL $$", 137), ("kill $$", 143)])
def test_only_the_server_learns_of_a_failure(slot, script, status):
    failure = slot.write(f"echo some; printf 'no line end' >&2; {script}").run()
    assert failure == Failure(status, f"its program exited with status {status}")


def test_a_missing_interpreter_is_named(slot):
    slot.write("").files[slot.launch.program].write_text("#!/no/such/python\n")
    assert slot.run().exit_status == 127
    assert "this host lacks its interpreter" in slot.stderr


def test_a_failure_survives_a_long_stderr(slot):
    assert slot.write("yes é | head -n 100000 >&2; printf '\\0' >&2; exit 3").run().exit_status == 3
    assert len(slot.stderr.encode()) + 5 * 2 * slot.stderr.count("é") < 63 * 1024


def test_a_programs_text_is_not_taken_for_a_failure(slot):
    assert slot.write("echo 'musterd: failed with status 1: no' >&2").run() == {"stdout": ""}


def test_a_status_from_elsewhere_is_not_believed():
    assert read_status(b"exit 0\nexit 1\n") is None
    assert read_failure("musterd: failed with status 9999999999: too large for its column\n") is None


@pytest.mark.parametrize("command", ["quit", "abort"])
def test_orders_reach_an_orphan(slot, command):
    orphan = started_process(slot, f"{ORPHAN}; sleep 300")
    slot.send("suspend")
    wait_for(lambda: orphan.status() == psutil.STATUS_STOPPED)
    slot.send("resume")
    wait_for(lambda: orphan.status() != psutil.STATUS_STOPPED)
    slot.send("suspend")
    slot.quit(command)
    assert has_ended(orphan)


def test_an_orphan_ends_with_the_program(slot):
    orphan = started_process(slot, f"{ORPHAN}; until [ -e go ]; do sleep 0.05; done")
    (slot.task / "go").touch()
    assert slot.finish() == {"stdout": ""}
    assert has_ended(orphan)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_program_dies_with_the_launcher(slot, number):
    grandchild = started_process(slot, ENDLESS)
    slot.process.send_signal(number)
    slot.process.wait(60)
    wait_for(lambda: has_ended(grandchild))
    assert not (slot.folder / "boinc_finish_called").exists()


def test_a_program_that_exits_with_0_at_a_shutdown_has_not_succeeded(slot):
    program = started_process(slot, f"trap 'exit 0' TERM; echo half; {ENDLESS}").parent()
    supervisor = program.parent()
    slot.process.send_signal(signal.SIGSTOP)  # so that the signal reaches the program first
    program.terminate()
    wait_for(lambda: has_ended(supervisor))
    slot.process.terminate()
    slot.process.send_signal(signal.SIGCONT)
    assert slot.process.wait(60) == 0
    assert not (slot.folder / "boinc_finish_called").exists()


def test_rootless_docker_is_recognised_in_a_long_answer(slot, tmp_path, monkeypatch):
    (tmp_path / "docker").write_text(
        '#!/bin/sh\necho "$@" >> "$0.log"\n'
        '[ "$1" != info ] || { echo "  rootless"; yes WARNING: no support | head -n 300; }\n'
    )
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    slot.launch = Launch(image="image.tar", image_name="musterd:1", command=("true",))
    slot.files, slot.init_data["docker_type"] = {"image.tar": tmp_path / "docker"}, 1
    if os.getuid() == 0:  # or its own ids would be 0:0 too
        monkeypatch.setattr(subprocess, "Popen", partial(subprocess.Popen, group=1))
    slot.start()
    slot.process.wait(60)
    assert "--user 0:0 " in (tmp_path / "docker.log").read_text()


def test_the_program_dies_with_the_client(slot):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as client:
        slot.init_data["client_pid"] = client.pid
        grandchild = started_process(slot, ENDLESS)
    assert slot.process.wait(60) == 0
    assert has_ended(grandchild)


def test_cpu_time_is_that_of_all_its_processes_and_of_earlier_runs(slot):
    slot.init_data["wu_cpu_time"] = 100
    burn = f"{sys.executable} -ISc 'import time\nwhile time.process_time() < 0.3: pass'"
    assert slot.write(f"({burn} &) | cat; {burn}; sleep 1").run() == {"stdout": ""}
    assert 100.55 < slot.status("current_cpu_time") < 101.2
    assert slot.status("checkpoint_cpu_time") == 100


@pytest.mark.parametrize(
    ("text", "fraction"),
    [
        ("0.25", 0.25),
        ("0.1\\r\\n0,25\\r\\n\\r\\n", 0.25),
        ("done: 25 %%\\n", 0.25),
        ("\\377\\3760\\000.\\0005\\000\\r\\000\\n\\000", 0.5),  # as Windows PowerShell writes it
        ("2.5e-1", 0.25),
        *((wrong, 0) for wrong in ("", "nan", "7", " -1", "half")),
    ],
)
def test_progress_is_the_last_number_of_a_file(slot, text, fraction):
    slot.write(f"printf '{text}' > fraction_done").run()
    assert slot.status("fraction_done") == fraction


def test_an_interrupted_program_starts_again_with_its_inputs_as_they_were_sent(slot, tmp_path):
    (tmp_path / "outside").mkdir(mode=0o500)
    slot.add_input("my state", "an input, which the program has not written")
    slot.add_input("in", "sent\n")
    interrupt(slot, "echo a | tee in; echo b >&2; mkdir d; touch d/f .f; chmod 500 d; ln -s ../../outside l")
    assert slot.write("ls -A; cat in").run() == {"stdout": f"in\n{slot.launch.program}\nmy state\nsent\n"}
    assert slot.stderr == ""
    assert (tmp_path / "outside").stat().st_mode & 0o777 == 0o500


def test_a_program_resumes_from_its_checkpoint_until_it_has_ended(slot):
    interrupt(slot, "! cat 'my state' 2>/dev/null || exit 0; echo first; echo saved > 'my state'")
    assert slot.status("checkpoint_cpu_time") > 0
    assert slot.run() == {"stdout": "first\nsaved\n"}
    assert slot.write("echo anew").run() == {"stdout": "anew\n"}


def test_a_cluster_job_returns_its_status_file(slot):
    slot.outputs.append(STATUS_FILE)
    assert slot.write('echo "$@"').run(f"{cluster_args(0)} rest") == {
        "stdout": "rest\n",
        STATUS_FILE: "exit 0\n",
    }


def test_a_cluster_job_ends_at_its_walltime(slot):
    assert slot.write(ENDLESS).run(cluster_args(0.5)) == Failure(143, "it ran past its walltime of 1 s")


def test_a_volunteers_task_fails_at_its_walltime_even_if_the_program_exits_with_0(slot):
    assert slot.write(f"trap 'exit 0' TERM; {ENDLESS}").run(walltime_args(1)).exit_status == 124


def test_a_resumed_task_has_only_the_rest_of_its_walltime(slot):
    interrupt(slot, ": > 'my state'", walltime_args(1000))
    (slot.folder / "musterd_seconds").write_text("1000\n")
    assert slot.run(walltime_args(1000)).exit_status == 124
