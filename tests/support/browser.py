"""A real browser, which a test fails in if a page logs an error, opens a dialog or makes a request."""

import contextlib
import shutil

from playwright.async_api import async_playwright

from tests.support.programs import unavailable

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")


@contextlib.asynccontextmanager
async def chromium():
    path = next(filter(None, map(shutil.which, _NAMES)), None)
    if path is None:
        unavailable(f"No browser is on PATH: {', '.join(_NAMES)}")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        try:
            yield browser
        finally:
            await browser.close()


@contextlib.asynccontextmanager
async def opened(browser, file, **options):
    """The page in `file`, with no network. `options` are those of a Playwright context."""
    async with await browser.new_context(offline=True, **options) as context:
        page, problems, requests = await context.new_page(), [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        await page.goto(file.as_uri())
        yield page
        assert not problems, problems
        assert requests == [file.as_uri()], requests
