import pytest

from musterd.model.apps import Launch
from tests.support.slot import Slot

PROGRAM = "it's a $program"


class ScriptSlot(Slot):
    def write(self, script):
        self.files[PROGRAM] = self.folder.parent / "script"
        self.files[PROGRAM].write_text(f"#!/bin/sh\n{script}\n")
        return self

    def add_input(self, name, text):
        self.inputs[name] = self.folder.parent / f"input {len(self.inputs)}"
        self.inputs[name].write_text(text)


@pytest.fixture
def slot(tmp_path):
    """For this machine's launcher and a shell script."""
    with ScriptSlot(tmp_path / "a slöt", Launch(program=PROGRAM, checkpoint="my state")) as slot:
        yield slot
