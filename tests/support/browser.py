"""The machine's own Chromium, headless."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def open_page(**options):
    """Takes the options of Playwright's `new_context`."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        assert not os.environ.get("MUSTERD_REQUIRE_TOOLS"), "chromium is not installed"
        pytest.skip("chromium is not installed")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium, args=_FLAGS) as browser,
    ):
        page = await (await browser.new_context(**options)).new_page()
        page.set_default_timeout(60_000)
        yield page


async def line_sizes(page):
    """The width and height, in pixels, of each line of each chart."""
    return await page.evaluate("""() => Object.values(Chart.instances).flatMap(chart =>
        chart.getSortedVisibleDatasetMetas().map(line => {
            const extent = axis => {
                const places = line.data.filter(point => !point.skip).map(point => point[axis]);
                return Math.max(...places) - Math.min(...places);
            };
            return {width: extent("x"), height: extent("y")};
        }))""")
