import pytest

from benchmarks.browser import chromium, chromium_path
from reflexion_gym.report.page import write_report


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not chromium_path():
        pytest.skip("needs chromium on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture(params=[1280, 360], ids=["desktop", "phone"])
def visit(request, browser, tmp_path):
    """Opens the report of some runs. No page may log an error, make a request or be wider than the screen."""
    problems, pages, path = [], [], tmp_path / "page.html"

    def open_report(*runs, address=None, **options):
        if runs:
            write_report(runs, path)
        page = browser.new_page(**{"viewport": {"width": request.param, "height": 760}} | options)
        pages.append(page)
        page.set_default_timeout(20_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(path.as_uri()) or problems.append(sent.url))
        page.goto(address or path.as_uri())
        return page

    yield open_report
    for page in pages:
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.close()
    assert not problems
