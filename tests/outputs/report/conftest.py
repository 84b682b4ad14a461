import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api", reason="needs the playwright package")
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs Debian's chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    """Yield a function that opens a survey's report. Fail if the page requests a resource or logs an error."""
    errors, contexts = [], []

    def open_page(survey, width=1360, fragment="", **options):
        contexts.append(browser.new_context(offline=True, viewport={"width": width, "height": 900}, **options))
        page, url = contexts[-1].new_page(), (survey.directory / "report.html").as_uri()
        page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, errors.append)
        page.goto(url + fragment)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
