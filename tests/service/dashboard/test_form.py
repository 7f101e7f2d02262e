import re

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.reading import button, card, column

FAULTY = "def slow(A: f32[N]):\n    # <b>a comment</b>\n    Y[i:N] = A[i + 1] * S\n    return Y"


def test_an_error_is_at_its_line_and_nothing_typed_is_lost(page, staged):
    page.may_fail_with = ["422"]
    page.goto(f"{staged.url}/new")
    button(page, "Definition").click()
    editor = page.get_by_role("textbox", name="Definition")
    editor.fill(FAULTY)
    page.get_by_label("Parameters").fill("N=8, S")
    page.get_by_label("Seconds").fill("600")
    button(page, "Start tuning").click()
    expect(page.get_by_role("alert")).to_have_text("“S” is not of the form NAME=NUMBER or NAME=MIN..MAX.")
    expect(page.get_by_label("Parameters")).to_be_focused()

    page.get_by_label("Parameters").fill("N=8 S = 2.0")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Line 3, column 14")
    expect(page.locator(".faulty")).to_contain_text("Y[i:N] = A[i + 1] * S")
    expect(editor).to_be_focused()
    assert editor.evaluate("area => area.selectionStart") == FAULTY.index("A[i + 1]")

    page.reload()
    expect(editor).to_have_value(FAULTY)
    editor.fill(FAULTY.replace(" + 1", ""))
    expect(page.locator(".understood")).to_contain_text("Y f32[8]")
    page.keyboard.press("Control+Enter")

    # The job runs on, so its trials arrive while the page is open.
    state, search = page.get_by_role("status", name="State"), card(page, "Search").get_by_role("application")
    expect(state).to_have_text("running")
    expect(search).to_be_visible()
    expect(search).not_to_have_attribute("aria-label", search.get_attribute("aria-label"))
    button(page, "Cancel job").click()
    expect(state).to_have_text("cancelled")
    job = staged.http.get(f"/v1/jobs/{page.url.split('/')[-1]}").json()
    expect(page.locator(".stats .value").nth(3)).to_have_text(str(job["trials_done"]))
    assert repr(job["params"]["S"]) == "2.0"

    page.get_by_role("link", name="Tune further").click()
    expect(page.get_by_label("Parameters")).to_have_value("N=8, S=2.0")
    page.get_by_label("Seconds").fill("")
    page.get_by_label("Trials").fill("2")
    button(page, "Start tuning").dblclick()
    expect(state).to_have_text("succeeded")
    further, first = staged.http.get("/v1/jobs", params={"name": "slow"}).json()["items"]
    assert further["key"] == first["key"] and further["trials"] == 2
    expect(column(page.get_by_role("table", name="Trials"), 1)).to_have_count(2)


def test_an_illegal_step_is_explained_beside_the_schedule(page, staged):
    page.may_fail_with = ["422"]
    page.goto(f"{staged.url}/new?kernel=1")
    steps = page.get_by_label("Steps")
    expect(page.locator(".understood")).to_contain_text("loop i.o: 16, parallel")
    steps.fill(steps.input_value().replace('"i.o"', '"nowhere"'))
    expect(page.locator("details").get_by_role("alert")).to_contain_text("step 2 (parallel)")
    expect(page.locator(".faulty")).to_contain_text('"nowhere"')
    page.set_viewport_size({"width": 1200, "height": 500})
    button(page, "Start tuning").click()
    expect(page.locator(".faulty")).to_be_in_viewport()
    expect(page.locator("details").get_by_role("alert")).to_be_in_viewport()


def test_a_draft_is_kept_for_back_and_not_for_the_next_visit(page, staged):
    page.goto(f"{staged.url}/kernels/1")
    page.get_by_role("link", name="Edit schedule").click()
    page.get_by_label("Steps").fill("naive")
    expect(page.get_by_text("this job times it and does not search")).to_be_visible()
    page.get_by_role("link", name="New job").click()
    expect(page.get_by_label("Steps")).to_have_value("")
    page.go_back()
    expect(page.get_by_label("Steps")).to_have_value("naive")
    page.go_back()
    page.get_by_role("link", name="Edit schedule").click()
    expect(page.get_by_label("Steps")).to_have_value(re.compile("split"))


def test_editing_a_copy_keeps_a_typed_definition(page, staged):
    page.may_fail_with = ["422"]
    page.goto(f"{staged.url}/new?operator=conv2d")
    button(page, "Definition").click()
    (editor := page.get_by_role("textbox", name="Definition")).fill(FAULTY)
    button(page, "Library").click()
    button(page, "Edit a copy").click()
    expect(editor).to_have_value(re.compile("def conv2d"))
    button(page, "Restore the previous definition").click()
    expect(editor).to_have_value(FAULTY)


@pytest.mark.parametrize(
    ("kind", "sizes"), [("Library", "M=-1"), ("Library", "M=9..1"), ("Definition", "M=1"), ("Einsum", "i=1")]
)
def test_a_fault_in_the_sizes_is_shown_beside_them_with_no_column(page, staged, kind, sizes):
    page.may_fail_with = ["422"]
    page.goto(f"{staged.url}/new")
    button(page, kind).click()
    with page.expect_response(lambda response: response.status == 422):
        page.get_by_label("Parameters").fill(sizes)
    button(page, "Start tuning").click()
    expect(page.get_by_label("Parameters")).to_be_focused()
    assert "column" not in card(page, "Computation").get_by_role("alert").inner_text()
    expect(page.get_by_role("alert")).to_have_count(1)


def test_an_unavailable_target_is_explained_before_the_job_is_sent(page, staged):
    page.goto(f"{staged.url}/new")
    page.get_by_label("Target").select_option("rocm")
    expect(card(page, "Search")).to_contain_text("This job cannot run now: no worker has a rocm device")
