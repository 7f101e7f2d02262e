"""A kernel whose sizes vary, from the form to programs that call it."""

import runpy
import subprocess
import zipfile

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.reading import button, card, download, read_points, seconds
from tests.tools import require

PARAMS = "M=1..40 (typical 4 32), K=24, N=40"


def test_cost_is_plotted_against_size(page, server, tmp_path, monkeypatch):
    page.goto(f"{server.url}/new?operator=dense")
    page.get_by_label("Parameters").fill(PARAMS)
    page.get_by_label("Trials").fill("4")
    button(page, "Start tuning").click()
    expect(page.get_by_role("status", name="State")).to_have_text("succeeded")
    job = server.http.get(f"/v1/jobs/{page.url.split('/')[-1]}").json()
    assert job["params"]["M"] == {"min": 1, "max": 40, "typical": [4, 32]}
    expect(card(page, "Search")).to_contain_text("Best for M=1..40")
    expect(card(page, "Trials")).to_contain_text("all sizes")

    page.get_by_role("link", name="View kernel").click()
    expect(card(page, "Definition")).to_contain_text("M=1..40 (typical 4 32)")
    curve = server.http.get(f"/v1/kernels/{job['kernel_id']}").json()["curve"]
    points = {lines[0]: seconds(lines[1]) for lines in read_points(card(page, "Cost against size"), 2 * len(curve))}
    for point in curve:
        assert points[f"Tuned at M={point['sizes']['M']}"] == pytest.approx(point["cost"], rel=0.006)

    monkeypatch.chdir(tmp_path)
    (bundle := download(page, "Download kernel")).save_as(bundle.suggested_filename)
    (tmp_path / "main.py").write_text(page.get_by_role("group", name="the Python program").text_content())
    assert runpy.run_path("main.py")["Y"].tolist() == [[25] * 40] * 40
    require("cc")
    button(page, "C").click()
    (tmp_path / "main.c").write_text(page.get_by_role("group", name="the C program").text_content())
    build = page.get_by_role("group", name="the build commands").text_content().split("\n", 1)[1]
    zipfile.ZipFile(bundle.suggested_filename).extractall()
    subprocess.run(f"{build.strip()} -Wall -Werror=implicit && ./a.out", shell=True, check=True)
