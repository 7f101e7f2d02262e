import re

from playwright.sync_api import expect

from tests.service.dashboard.reading import button, card, column, exported_trials, read_points
from tests.service.dashboard.stories import FIRST, FORMULAS, HOSTILE, MARKUP, SECOND, SIMULATED


def test_jobs_are_searched_filtered_and_paged(page, staged):
    page.goto(staged.url)
    ids = column(page.get_by_role("table", name="Jobs"), 1)
    expect(ids).to_have_count(25)
    button(page, "Older").click()
    expect(ids.last).to_have_text("1")
    page.get_by_label("Search jobs").fill("twice")
    page.get_by_label("Target").select_option("hexagon-sim")
    expect(ids).to_have_text([str(SIMULATED)])
    page.reload()
    expect(page.get_by_role("row").last).to_contain_text("1,200 packets")
    page.get_by_label("State").select_option("failed")
    expect(page.get_by_text("No job matches.")).to_be_visible()


def test_a_job_shows_its_failures_and_sorts_its_trials(page, staged):
    page.goto(f"{staged.url}/jobs/{FIRST}")
    expect(card(page, "Search").get_by_role("listitem")).to_have_text(
        ["Trial", "Best so far", "Baseline, 8.00 ms", "Failed"]
    )
    expect(card(page, "Cost model")).to_contain_text("Rank correlation 1.00")
    expect(card(page, "Failures").locator("summary")).to_have_text([re.compile("crashed.*2$"), re.compile("wrong.*1$")])
    expect(card(page, "Failures").get_by_role("listitem").first).to_have_text("SIGSEGVTrial 5 and 1 more")
    table = page.get_by_role("table", name="Trials")
    expect(column(table, 3)).to_have_text(["500 µs", "2.00 ms", "3.00 ms", "4.00 ms", "–", "–", "–"])
    table.get_by_role("button", name="Cost").press("Enter")
    expect(table.get_by_role("button", name="Cost")).to_be_focused()
    button(page, "By time").click()
    assert read_points(card(page, "Search"), 3)[2] == ["Trial 3", "wrong", "after 1.5 s"]
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Y[3] is 0, not 6")

    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("split(Y, i, factor=4)")
    page.keyboard.press("Escape")
    expect(page).to_have_url(f"{staged.url}/jobs/{FIRST}?sort=-cost&x=seconds")
    expect(column(table, 1)).to_have_text(list("1427356"))
    button(page, "Succeeded").click()
    exported = [(row["number"], float(row["cost"]), row["unit"]) for row in exported_trials(page)]
    assert exported == [("1", 4e-3, "seconds"), ("4", 3e-3, "seconds"), ("2", 2e-3, "seconds"), ("7", 5e-4, "seconds")]


def test_dragging_zooms_and_the_pointer_reads_a_trial(page, staged):
    page.goto(f"{staged.url}/jobs/{FIRST}")
    search = card(page, "Search")
    box = search.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 30, steps=3)
    page.mouse.up()
    assert read_points(search, 1)[0][0] == "Trial 4"
    ring = search.locator(".ring").bounding_box()
    page.keyboard.press("End")
    page.mouse.move(ring["x"], ring["y"])
    expect(search.get_by_role("status")).to_contain_text("Trial 4")
    button(search, "Reset zoom").click()
    assert read_points(search, 1)[0][0] == "Trial 1"


def test_history_keeps_units_apart_and_leads_to_a_comparison(page, staged):
    page.goto(f"{staged.url}/history")
    page.get_by_role("link", name="twice").click()
    for title in ("Best kernel, job by job", "Searches overlaid"):
        charts = card(page, title).locator(".chart")
        expect(charts).to_have_count(2)
        timed, counted = (str(read_points(charts.nth(position), 2)) for position in range(2))
        assert re.search(r"\d [mµ]s", timed) and "packets" not in timed
        assert "1,200 packets" in counted and not re.search(r"\d [mµ]s", counted)
    expect(page.get_by_role("row").filter(has=page.get_by_label(f"Overlay job {SECOND}", exact=True))).to_contain_text(
        "2.00×"
    )
    page.get_by_label(f"Overlay job {SIMULATED}", exact=True).uncheck()
    page.reload()
    expect(card(page, "Searches overlaid").get_by_role("listitem")).to_have_text([f"Job {FIRST}", f"Job {SECOND}"])

    page.get_by_role("link", name="Compare schedules").click()
    expect(page.locator(".notice")).to_have_text(f"Kernel {SECOND} is 2.00× as fast.")
    expect(card(page, "Schedule").locator("mark")).to_have_text(["4", "8"])
    expect(card(page, "Schedule").locator(".right")).to_have_text(["split(Y, i, factor=8)", "vectorize(Y, i.i)"])
    page.get_by_label("Right").select_option(f"kernel-{SIMULATED}")
    expect(page.locator(".notice")).to_contain_text("in seconds and the other in packets")


def test_hostile_text_stays_text(page, staged):
    page.goto(f"{staged.url}/jobs/{HOSTILE}")
    errors = {row["error"] for row in exported_trials(page)}
    assert errors == {"", MARKUP, *(f"'{formula}" for formula in FORMULAS)}
    expect(card(page, "Failures")).to_contain_text(MARKUP)
    for link in ("View kernel", "History"):
        before = page.title()
        page.get_by_role("main").get_by_role("link", name=link).click()
        expect(page).not_to_have_title(before)
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP.replace("/", ""))
        expect(page.locator("main img, main script")).to_have_count(0)
    page.goto(f"{staged.url}/compare?a=trial-{HOSTILE}-1&b=kernel-{FIRST}")
    expect(card(page, "Schedule")).to_contain_text(f"{MARKUP}({MARKUP})")


def test_the_policy_would_stop_markup_that_slipped_through(staged):
    policy = staged.http.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "require-trusted-types-for 'script'" in policy
    assert "unsafe" not in policy and "*" not in policy


def test_every_view_has_an_address_and_fits_a_phone(page, staged):
    page.may_fail_with = ["404"]
    page.set_viewport_size({"width": 360, "height": 740})
    titles = {
        "/": "Jobs",
        "/jobs/1": "twice",
        "/jobs/999": "Not found",
        "/kernels?show=all": "Kernels",
        "/kernels/1?code=loops": "twice",
        "/history/twice": "twice",
        "/compare?a=kernel-1&b=kernel-2": "Compare schedules",
        "/new?operator=conv2d": "New job",
        "/workers": "Workers",
    }
    for address, title in titles.items():
        page.goto(staged.url + address)
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    [worker] = staged.http.get("/v1/workers").json()["items"]
    expect(page.get_by_role("table", name="Workers")).to_contain_text(worker["device"]["name"])


def test_the_theme_follows_the_system_until_one_is_chosen(page, staged):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    page.emulate_media(color_scheme="dark")
    page.goto(f"{staged.url}/workers")
    assert brightness() < 50
    page.get_by_label("Theme").select_option("light")
    page.reload()
    assert brightness() > 200
