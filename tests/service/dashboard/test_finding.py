"""Finding a job, a kernel or a trial, and getting back from it."""

import re

from playwright.sync_api import expect

from tests.service.dashboard.reading import button, card, column, read_points
from tests.service.dashboard.stories import FIRST, HOSTILE, SECOND, SIMULATED
from tests.service.scripted import request


def test_kernels_and_history_have_a_search_and_jobs_an_address(page, staged):
    page.goto(f"{staged.url}/kernels?show=all")
    page.get_by_label("Search kernels").fill("twice f32[64] hexagon")
    expect(column(page.get_by_role("table", name="Kernels"), 1)).to_have_text([str(SIMULATED)])
    page.goto(f"{staged.url}/history")
    page.get_by_label("Search history").fill("onerror")
    expect(column(page.get_by_role("table", name="Operators"), 1)).to_have_text([re.compile("^<img")])
    page.goto(f"{staged.url}/jobs")
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")


def test_rows_that_differ_only_in_a_setting_look_different_on_a_phone(page, staged):
    source = "def alike(A: f32[8]):\n    Y[i:8] = A[i] * stride\n    return Y"
    for changes in {}, {"params": {"stride": 2}}, {"threads": 3}, {"rewrites": False}:
        staged.client.wait(staged.client.submit(**{"source": source, "params": {"stride": 1}, "trials": 0} | changes))
    page.set_viewport_size({"width": 360, "height": 740})
    for address in "/?q=alike", "/kernels?q=alike":
        page.goto(staged.url + address)
        details = page.locator("td.subject .detail")
        expect(details).to_have_count(4)
        assert len(set(details.all_inner_texts())) == 4
        assert details.evaluate_all("all => all.every(e => e.offsetWidth && e.scrollWidth <= e.clientWidth)")


def test_a_kernel_that_is_not_the_best_leads_to_it(page, staged):
    page.goto(f"{staged.url}/kernels/{FIRST}")
    page.get_by_role("link", name=f"Kernel {SECOND}").click()
    expect(page.locator(".title .badge")).to_have_text("best")


def test_the_delivered_trial_is_the_best_even_if_another_was_once_faster(page, staged):
    page.goto(f"{staged.url}/jobs/{SECOND}")
    expect(column(page.get_by_role("table", name="Trials"), 2)).to_have_text(["succeeded", "best"])
    expect(card(page, "Best schedule")).to_contain_text(f"Kernel {SECOND}, from trial 1")
    expect(card(page, "Best schedule")).to_contain_text("vectorize")


def test_compare_offers_trials_and_keeps_its_options_in_order(page, staged):
    page.goto(f"{staged.url}/compare?a=kernel-{FIRST}")
    right = page.get_by_label("Right")
    expect(right).to_contain_text(f"Trial 7 of job {FIRST}")
    before = right.locator("option").all_inner_texts()
    for reference, title in (f"kernel-{SECOND}", f"Kernel {SECOND}"), (f"trial-{FIRST}-2", f"Trial 2 of job {FIRST}"):
        right.select_option(reference)
        expect(page.get_by_role("link", name=title)).to_be_visible()
        assert right.locator("option").all_inner_texts()[: len(before)] == before
    expect(page.locator(".notice")).to_have_text(f"Kernel {FIRST} is 4.00× as fast.")


def test_the_arrow_key_passes_a_point_that_two_searches_share(page, staged):
    asked = request("shared", trials=3)
    jobs = [staged.client.wait(staged.client.submit(**asked)) for _ in range(2)]
    page.goto(f"{staged.url}/history/shared")
    names = [lines[:2] for lines in read_points(card(page, "Searches overlaid"), 4)]
    assert names == [[f"Job {job.id}", f"Trial {number}"] for number in (1, 3) for job in jobs]


def test_back_closes_a_trial_and_returns_to_the_same_place_in_a_list(page, staged):
    page.set_viewport_size({"width": 1100, "height": 500})
    page.goto(f"{staged.url}/?page={HOSTILE + 20}")
    link = page.locator(f"a[href='/jobs/{FIRST}']")
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    button(page.get_by_role("table", name="Trials"), "Trial 7").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page).to_have_url(f"{staged.url}/jobs/{FIRST}")
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.evaluate("scrollY") == place > 500
