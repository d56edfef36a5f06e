import json
import os
import shutil
import subprocess

import lxml.html
import pytest

from tests.support.commands import Cli
from tests.support.stub_project import StubProject

_FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
_FLAGS += ["--disable-background-networking", "--disable-component-update"]

# The report allows no script, so a page around it does the measuring.
_FRAME = """<iframe src="report.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, sizes = [...page.querySelectorAll("polyline")].map(line => line.getBBox());
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText, injected: page.querySelectorAll("img").length,
    charts: page.querySelectorAll("svg").length, lines: sizes.map(size => size.width),
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    fetched: frames[0].performance.getEntriesByType("resource").length,
  });
};</script>"""


def test_the_report_renders_in_a_browser(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        assert not os.environ.get("MUSTERD_REQUIRE_TOOLS"), "chromium is not installed"
        pytest.skip("chromium is not installed")
    with StubProject(missing_ack=3) as stub:
        stub.message = "&lt;img src=x&gt; from the server"
        flags = "--key", "k", "--hosts", 20, "--seconds", 2, "--rate", 50, "--html", tmp_path / "report.html"
        assert (
            "Missing acknowledgements: 3" in Cli(tmp_path)("loadtest", stub.url, *flags, check=False).stdout
        )
    (tmp_path / "frame.html").write_text(_FRAME)
    command = [chromium, *_FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--allow-file-access-from-files"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += ["--dump-dom", (tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True).stdout
    seen = json.loads(lxml.html.fromstring(dom).findtext(".//pre"))
    assert "Missing acknowledgements: 3" in seen["text"]
    assert "<img src=x> from the server" in seen["text"]
    assert (seen["charts"], seen["injected"], seen["fetched"], seen["overflow"]) == (3, 0, 0, False)
    assert len(seen["lines"]) == 5
    assert min(seen["lines"]) > 50
