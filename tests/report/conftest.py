import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, headless. Without one the calling test is skipped."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("no chromium on PATH, so the HTML cannot be opened in a browser")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=program)
        yield running
        running.close()
