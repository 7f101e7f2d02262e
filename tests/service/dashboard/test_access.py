from contextlib import closing

from playwright.sync_api import expect

from db import tokens
from db.schema import open_database
from service.settings import Settings
from tests.service.dashboard.reading import button, download
from tests.service.processes import Server
from tests.service.scripted import request


def test_a_token_is_asked_for_and_an_outage_is_told(page, tmp_path):
    page.may_fail_with = ["401", "403", "net::ERR_"]
    with closing(open_database(Settings(home=tmp_path).database)) as database, database.write(True) as session:
        reader, writer = tokens.create(session, "reader", True), tokens.create(session, "writer", False)

    with Server(tmp_path, scripted=True) as server:
        page.goto(server.url)
        dialog = page.get_by_role("dialog", name="This server needs a token")
        dialog.get_by_label("Token").fill("tw_wrong")
        page.keyboard.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text("unknown or revoked")
        dialog.get_by_label("Token").fill(f" {reader} ")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="No jobs yet")).to_be_visible()
        expect(page.get_by_role("group", name="the commands")).to_contain_text(f"--server {server.url}")

        server.http.post("/v1/jobs", json=request(trials=1), headers={"Authorization": f"Bearer {writer}"})
        page.get_by_role("link", name="quick").click()
        expect(page.get_by_role("status", name="State")).to_have_text("succeeded")
        page.reload()
        assert download(page, "Download kernel").path().read_bytes().startswith(b"PK")
        page.get_by_role("link", name="Tune further").click()
        button(page, "Start tuning").click()
        expect(page.get_by_role("alert")).to_have_text("this token is read-only")
        page.get_by_role("link", name="Jobs").click()
        expect(page.get_by_role("table", name="Jobs")).to_be_visible()

    expect(page.get_by_role("alert")).to_contain_text("The server is unreachable")
    expect(page.get_by_role("table", name="Jobs")).to_be_visible()
    with Server(tmp_path, scripted=True, port=server.url.rpartition(":")[2]):
        expect(page.get_by_role("alert")).to_have_count(0)
        button(page, "Forget token").click()
        expect(dialog).to_be_visible()
