"""The report in a browser, opened from disk."""

from contextlib import contextmanager

import pytest

from browsers import chromium
from marl_bench.report import page as pages
from marl_bench.report import write_report
from sample_results import HOSTILE, benchmark, cell, group, run, saved, shop_episodes
from support import ROOT


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    """Drawing them takes most of a report's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "picture", lambda *_: b"")
        yield


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return write_report([benchmark(tmp_path_factory.mktemp("bench"))])


@pytest.fixture(scope="module")
def opened():
    """Opens a report. Whatever a test does on it must raise no error and ask for no other file."""
    with chromium() as browser:
        tab = browser.new_page()
        problems, requests = [], []
        tab.on("console", lambda message: problems.append(message.text))
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("request", lambda request: requests.append(request.url))

        @contextmanager
        def open_report(path, width=1280):
            tab.goto("about:blank")
            problems.clear(), requests.clear()
            tab.set_viewport_size({"width": width, "height": 667})
            tab.emulate_media(color_scheme="light")
            tab.goto(path.as_uri())
            yield tab
            assert (problems, {url.partition("#")[0] for url in requests}) == ([], {path.as_uri()})

        yield open_report


@pytest.fixture
def page(opened, report):
    with opened(report) as tab:
        yield tab


def first_plot(page):
    page.wait_for_selector(".plot canvas")
    return page.locator(".plot").first


def ink(plot, red, green, blue):
    """How many of a plot's pixels have that colour."""
    count = """(canvas, colour) => {
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const data = copy.getImageData(0, 0, canvas.width, canvas.height).data;
        const matches = (at) => colour.every((part, n) => Math.abs(data[at + n] - part) < 3) && data[at + 3] > 250;
        return data.filter((_, at) => at % 4 === 0 && matches(at)).length;
    }"""
    plot.page.evaluate("new Promise(requestAnimationFrame)")
    return plot.locator("canvas").evaluate(count, [red, green, blue])


def test_filters(page):
    def listed():
        return page.locator("#list button").count()

    assert listed() == 11 and "11 episodes from 2 of 2 runs" in page.inner_text("#episodes")
    for name, value, count in [("run", "shop / grpo / seed 0", 5), ("phase", "final", 3), ("outcome", "failure", 2),
                               ("role", "doctor", 6)]:  # fmt: skip
        page.select_option(f"#filter-{name}", value)
        assert listed() == count
        page.select_option(f"#filter-{name}", "")
    page.fill("#filter-text", "WINDOW.RAN")
    assert listed() == 4
    page.select_option("#filter-outcome", "failure")
    assert listed() == 0 and page.inner_text("#episode") == "No embedded episode matches."


def test_a_role_is_shown_its_own_view_with_calls_and_rewards(page):
    episode = shop_episodes()[0]
    assert page.locator(".call").count() == sum(turn.text.count("<tool_call>") for turn in episode.turns) > 0
    paid = sum(len(terms) for turn in episode.turns for terms in turn.rewards.values())
    assert page.locator(".turn .reward").count() == paid > 0
    contexts = {(turn.agent, turn.context_id): turn for turn in episode.turns}
    assert len(contexts) > len(episode.instructions)  # a delegation starts afresh
    for agent in episode.instructions:
        page.locator(".tabs button", has_text=agent).dispatch_event("click")
        lasts = [turn for turn in contexts.values() if turn.agent == agent]
        shown = page.locator(".seen pre, .turn > pre:not(.call)").all_text_contents()
        assert shown == [text for last in lasts for text in (*(m["content"] for m in episode.view(last)), last.text)]


def test_hostile_text_runs_nothing_and_turns_are_coloured(page):
    page.fill("#filter-text", "window.ran")
    assert HOSTILE[:-1] in page.locator(".turn > pre").nth(2).text_content()
    assert "advantage -0.500" in page.locator(".turn.lowered").inner_text()
    colours = page.locator(".turn").evaluate_all("turns => turns.map(turn => getComputedStyle(turn).backgroundColor)")
    assert len(set(colours[:3])) == 3
    page.click("text=Its group of 3")
    for place in ("#results", "#legend", "#verdicts", "#probes", "#audits", ".side-by-side"):
        assert HOSTILE[:100] in page.text_content(place)
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert "default-src 'none'" in page.get_attribute("meta[http-equiv]", "content")


def test_the_pointer_and_the_keys_read_a_plot_at_its_measured_points(page):
    plot = first_plot(page)
    width = plot.locator(".u-over").bounding_box()["width"]
    plot.locator(".u-over").hover(position={"x": 0.55 * width, "y": 2})
    assert plot.locator(".readout").inner_text() == "mine 71.0% (seeds 70.0% to 72.0%) at 1,000 generated tokens"
    plot.locator(".area").focus()
    for key in ("ArrowUp", "ArrowLeft"):
        page.keyboard.press(key)
    assert plot.locator(".readout").inner_text() == "grpo 42.0% (seeds 40.0% to 44.0%) at 500 generated tokens"
    assert plot.evaluate("figure => figure.chart.series[1].points.show()")


def test_the_legend_switches_a_method_off_and_on(page):
    plot, blue = first_plot(page), (0x00, 0x72, 0xB2)
    switch = page.locator("#legend button", has_text="mine")
    assert ink(plot, *blue)
    switch.click()
    assert not ink(plot, *blue) and switch.get_attribute("aria-pressed") == "false"
    switch.click()
    assert ink(plot, *blue)


def test_training_success_never_shares_a_plot_between_methods(page):
    plots = page.locator("details", has_text="Training success").locator(".plot")
    methods = plots.evaluate_all("plots => plots.map(plot => Object.keys(JSON.parse(plot.dataset.plot).lines).length)")
    assert methods == [1, 1, 1]


def test_the_page_shows_the_area_the_improvement_the_sweep_and_the_probes(page):
    def row(table, method):
        return " ".join(page.locator(f"#table-{table} tr", has_text=method).last.inner_text().split())

    assert row("area", "mine").startswith("mine ▲ 64.6") and " 100.0 " in row("overall", "mine")
    assert row("sweep", "mine") == "mine learning_rate=0.5 55.0 2 chosen"
    assert (row("probes", "mine"), row("breaking", "mine")) == ("mine ▼ -0.68", "mine 6")
    page.locator("#probes .area").focus()
    assert page.inner_text("#probes .readout") == "grpo 0.400 at 12 turns"


def test_every_export_is_linked(page, report):
    linked = page.locator(".downloads a").evaluate_all("links => links.map(link => link.href)")
    assert sorted(linked) == sorted(path.as_uri() for path in report.parent.glob("report-*"))


def test_a_group_is_shown_side_by_side_with_where_it_parts(page):
    episode = group(1)[0]
    page.select_option("#filter-phase", "rl")
    complaint = next(event.text for event in episode.events if event.sender.startswith("patient"))
    assert complaint in page.locator(".event pre").all_text_contents()
    page.click("text=Its group of 3")
    heads = page.locator(".side-by-side th").all_inner_texts()
    assert len(heads) == 3 and all(f"return: doctor_0 {episode.total('doctor_0'):+.3g}" in head for head in heads)
    rows = page.locator(".side-by-side tbody tr").all_inner_texts()
    assert rows[0].count("advantage +1.500") == 3 and rows[2].strip() == "The episodes first part here, at turn 2."


def test_an_episode_has_an_address_and_back_restores_the_filters(page):
    page.select_option("#filter-phase", "rl")
    page.locator("#list button").nth(4).click()
    page.click("text=patient_0's view")
    address, shown = page.url, page.inner_text("#episode")
    page.locator("#filter-text").press_sequentially("zzz")
    page.go_back()
    page.wait_for_selector("#episode .turn")
    assert (page.input_value("#filter-text"), page.input_value("#filter-phase"), page.url) == ("", "rl", address)
    page.goto("about:blank")
    page.goto(address)
    assert page.inner_text("#episode") == shown and "step 2" in shown and page.locator("#list button").count() == 6


def test_the_first_episode_is_two_keys_away_and_the_focus_is_kept(page):
    def focused():
        return page.evaluate("[document.activeElement.parentElement.id, document.activeElement.ariaPressed]")

    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    first = page.inner_text("#episode")
    assert focused() == ["list", "true"]
    page.keyboard.press("ArrowDown")
    assert focused() == ["list", "true"] and page.inner_text("#episode") != first
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.textContent") == page.inner_text('.tabs [aria-pressed="true"]')
    assert page.locator(".seen").count()


def test_the_dark_theme_reaches_the_plots(page):
    first_plot(page)
    baseline, dark, light = page.locator(".plot", has_text="shop, grpo"), (0x1C, 0x22, 0x30), (0xE6, 0xE9, 0xEF)
    assert ink(baseline, *dark) > 20
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 21, 27)"
    assert ink(baseline, *light) > 20 and not ink(baseline, *dark)


def test_labels_say_only_what_is_so(opened, report, tmp_path):
    with opened(report) as page:
        assert "3 to 5 seeds" in page.inner_text("header")
    with opened(write_report([run(tmp_path / "one")])) as page:
        assert not any(word in page.inner_text("body") for word in ("interval", "baseline ", "band", "Against"))
    cells = [cell("grpo", 0, 0.5), *(cell("mine", seed, 0.5, environment="other") for seed in range(3))]
    with opened(write_report([saved(tmp_path / "two", *cells)])) as page:
        row = page.locator("#table-comparison tr", has_text="mine").last.inner_text()
        assert "not compared" in row and "a score of grpo" in row and "seed" not in row


def test_the_committed_results_are_small_and_fit_a_phone(opened, tmp_path):
    report = write_report([ROOT / "benchmarks" / "marl_bench" / "shipped" / "core"], tmp_path / "report.html")
    assert report.stat().st_size < 10_000_000
    with opened(report, width=375) as page:
        first_plot(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator("#legend").bounding_box()["height"] < 70
        table = page.locator("#table-summary .scroll")
        assert table.evaluate("table => (table.scrollLeft = 1e4) && table.scrollLeft") > 100
        assert table.locator("tbody th").first.bounding_box()["x"] == table.bounding_box()["x"]
