"""The browser in which the report and the manual are tested."""

import contextlib
import os
import shutil

import pytest

_OFFLINE = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@contextlib.contextmanager
def chromium():
    """Without Chromium on PATH the test is skipped, but in CI it fails."""
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.getenv("CI") else pytest.skip)("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        yield browser
        browser.close()
