#!/usr/bin/env python3
"""Stage three: finds every reach.txt in a folder named after its job, and makes one table of them."""

from pathlib import Path

rows = (f"{path.parent},{path.read_text()}" for path in sorted(Path().glob("*/reach.txt")))
Path("table.csv").write_text("job,reach\n" + "".join(rows))
