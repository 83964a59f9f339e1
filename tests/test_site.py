"""The built manual, opened from disk in a browser."""

import re
import subprocess
import sys

import pytest

from browsers import chromium
from support import ROOT

# The widest that a table or a formula sticks out of its box, in pixels.
OVERFLOW = """selector => Math.max(0, ...[...document.querySelectorAll(selector)]
    .map(box => box.scrollWidth - box.clientWidth))"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    build = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", errors="replace")
    assert build.returncode == 0, build.stderr
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """Whatever a test does in it must ask the network for nothing."""
    requests = []
    tab = browser.new_page(viewport={"width": 1280, "height": 900})
    tab.on("request", lambda request: requests.append(request.url))
    yield tab
    tab.close()
    assert requests and not [url for url in requests if not url.startswith(("file:", "data:", "about:"))]


def pages(site):
    return sorted(page for page in site.rglob("*.html") if page.name != "404.html")


def test_the_manual_builds_with_no_warning_and_no_solution(site):
    assert (site / "course" / "a1_team.py").exists()
    assert not [file for file in site.rglob("*.*") if b"BEGIN SOLUTION" in file.read_bytes()]
    assert not [page for page in pages(site) if "```" in page.read_text("utf-8")], "a fence is not closed"


def test_every_formula_is_typeset(site):
    texts = {page.name: page.read_text("utf-8") for page in pages(site)}
    assert "<mfrac>" in texts["rema.html"] and texts["dr_mamr.html"].count('display="block"') == 2
    assert not [name for name, text in texts.items() if "arithmatex" in text or "$$" in text]
    formulas = [formula for text in texts.values() for formula in re.findall("<math.*?</math>", text, re.DOTALL)]
    assert not [command for formula in formulas for command in re.findall(r"\\\w+", formula)], "an unknown command"


@pytest.mark.parametrize(("word", "page"), [("KL", "training.html"), ("RL", "results.html")])
def test_search_works_from_disk_and_finds_short_words(site, tab, word, page):
    tab.goto((site / "index.html").as_uri())
    tab.locator(".md-search__input").press_sequentially(word)
    tab.locator(".md-search-result__link").first.wait_for(timeout=60_000)
    found = tab.evaluate("word => __index.docs.filter(doc => doc.text.includes(word)).map(doc => doc.location)", word)
    assert any(location.startswith(page) for location in found)
    assert tab.locator(".md-search-result__link mark").first.inner_text().upper().startswith(word)


@pytest.mark.slow
def test_no_table_or_formula_is_cut_off_on_a_laptop_and_no_page_on_a_phone(site, tab):
    cut_off = []
    tab.route("**/search_index.js", lambda route: route.abort())  # or every page would index the whole manual
    for page in pages(site):
        tab.set_viewport_size({"width": 1280, "height": 900})
        tab.goto(page.as_uri())
        if tab.evaluate(OVERFLOW, ".md-typeset__scrollwrap, table, div.formula") > 1:
            cut_off.append((page.name, 1280))
        tab.set_viewport_size({"width": 375, "height": 700})
        if tab.evaluate(OVERFLOW, "html") > 1:
            cut_off.append((page.name, 375))
    assert not cut_off
