"""nginx with the example configuration, of which only the ports and paths are changed."""

import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.commands import wait_for
from tests.support.programs import is_listening, require, running

EXAMPLE = Path(__file__).parents[2] / "examples/deploy/nginx.conf"


@contextmanager
def proxy(site, port, upstream_port, tmp_path):
    """Yields the TLS context that trusts it."""
    nginx = require("nginx", "nginx")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
    subprocess.run([require("openssl", "openssl"), *request.split()], cwd=tmp_path, check=True)
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8000", f":{upstream_port}")
    site = site.replace("/etc/ssl/musterd", str(tmp_path)).replace("/var/log/nginx", str(tmp_path))
    folders = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = (
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders}\n{site} }}"
    )
    (tmp_path / "nginx.conf").write_text(main)
    with running(nginx, "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf"):
        wait_for(lambda: is_listening(port))
        yield ssl.create_default_context(cafile=tmp_path / "fullchain.pem")
