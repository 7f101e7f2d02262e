"""Pages and downloads that outlast a server's faults."""

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.reading import button
from tests.service.dashboard.stories import FIRST
from tests.service.scripted import request

JSON = {"content_type": "application/json"}


@pytest.mark.parametrize("fault", [{"body": '{"id": "', **JSON}, {"status": 500, "body": "oops"}], ids=["cut", "500"])
def test_a_live_job_survives_a_bad_reply(page, staged, fault):
    page.may_fail_with = ["500"]
    job = staged.client.submit(**request("slow", seconds=600))
    page.goto(f"{staged.url}/jobs/{job.id}")
    expect(page.get_by_role("status", name="State")).to_have_text("running")
    page.route(f"**/v1/jobs/{job.id}", lambda route: route.fulfill(**fault))
    expect(page.locator("#outage")).to_contain_text("Trying again")
    staged.client.cancel(job)
    page.unroute(f"**/v1/jobs/{job.id}")
    expect(page.get_by_role("status", name="State")).to_have_text("cancelled")
    expect(page.locator("#outage")).to_be_hidden()


def test_the_form_stops_saying_that_the_server_is_unreachable(page, staged):
    page.may_fail_with = ["ERR_FAILED"]
    page.goto(f"{staged.url}/new")
    expect(page.locator(".understood")).to_be_visible()
    page.route("**/v1/**", lambda route: route.abort())
    button(page, "Start tuning").click()
    expect(page.get_by_text("The server is unreachable")).to_have_count(2)
    page.unroute("**/v1/**")
    expect(page.get_by_text("The server is unreachable")).to_have_count(0)


def test_a_download_shows_itself_and_goes_on_in_another_view(page, staged):
    held = []
    page.goto(f"{staged.url}/kernels/{FIRST}")
    page.route("**/bundle", lambda route: held.append(route))
    button(page, "Download kernel").click()
    page.get_by_role("link", name="Workers").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Workers")
    expect(page.get_by_role("progressbar", name="Downloading twice-1.zip")).to_be_visible()
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    with page.expect_download() as started:
        held[0].continue_()
    assert started.value.path().read_bytes() == staged.client.bundle(str(FIRST))
    expect(page.get_by_role("progressbar")).to_have_count(0)
