from playwright.async_api import expect

from tests.support.browser import line_sizes, open_page
from tests.support.commands import Cli
from tests.synthetic.stub_project import StubProject


async def test_the_report_renders_in_a_browser(tmp_path):
    report = tmp_path / "report.html"
    async with open_page() as page:
        with StubProject(missing_ack=3) as stub:
            stub.message = "&lt;img src=x&gt; from the server"
            flags = "--key", "k", "--hosts", 20, "--seconds", 2, "--rate", 50, "--html", report
            result = Cli(tmp_path)("loadtest", stub.url, *flags, check=False)
        assert "Missing acknowledgements: 3" in result.stdout
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        await page.goto(report.as_uri())

        assert fetched == [report.as_uri()]
        assert "Missing acknowledgements: 3" in await page.inner_text(".verdict")
        assert "<img src=x> from the server" in await page.inner_text("body")
        assert (await page.locator("canvas").count(), await page.locator("img").count()) == (3, 0)
        lines = [line["width"] for line in await line_sizes(page)]
        assert len(lines) == 5
        assert min(lines) > 50
        for width in 1200, 400:
            await page.set_viewport_size({"width": width, "height": 800})
            await expect(page.locator("html")).to_have_js_property("scrollWidth", width)
