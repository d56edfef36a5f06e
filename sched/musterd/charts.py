"""Chart.js, which draws the plots of the console and of a load test's report."""

from pathlib import Path

import chartkick  # type: ignore[import-untyped]

CHART_JS = Path(chartkick.__file__).parent / "django/static/chartkick/Chart.bundle.js"
