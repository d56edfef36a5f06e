"""Installs the last commit outside the checkout, and runs the demo. `make test-installs` runs these.

As root they also run it as an ordinary user, who must be able to reach Python. If that user cannot reach
this one, name another in MUSTERD_TEST_PYTHON.
"""

import os
import pwd
import re
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.skipif(not os.environ.get("MUSTERD_TEST_INSTALLS"), reason="slow: run `make test-installs`"),
    pytest.mark.timeout(1800),
]

CHECKOUT = Path(__file__).parents[2]
PYTHON = os.environ.get("MUSTERD_TEST_PYTHON", sys.executable)
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, env=ENVIRONMENT, **options):
    result = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", CHECKOUT, clone)
    run(PYTHON, "-m", "venv", clone / ".venv")
    run(clone / ".venv/bin/pip", "install", "build")
    run(clone / ".venv/bin/python", "-m", "build", cwd=clone)
    [wheel], [sdist] = clone.glob("dist/*.whl"), clone.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def home(request, sources):
    with tempfile.TemporaryDirectory() as folder:  # its mode is 700
        run(PYTHON, "-m", "venv", "venv", cwd=folder)
        run("venv/bin/pip", "install", sources[request.param], cwd=folder)
        yield Path(folder)


@pytest.mark.parametrize("user", ["ordinary", "root"])
def test_the_demo_runs(home, user):
    options = {}
    if os.geteuid() == 0:
        account = pwd.getpwnam("daemon" if user == "ordinary" else "root")
        os.chown(home, account.pw_uid, account.pw_gid)
        options = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    elif user == "root":
        pytest.skip("needs root")
    environment = {"HOME": str(home), "TMPDIR": str(home), "PATH": os.defpath}
    output = run(home / "venv/bin/musterd", "demo", cwd=home, env=environment, **options)
    print(output)
    assert re.search(r"finished [\d,]+ jobs .* no errors", output, re.DOTALL)
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
