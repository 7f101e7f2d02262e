"""From the form to a running kernel, on a real server."""

import re
import runpy
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

import tilewright
from tests.service.dashboard.reading import button, card, download, read_points, seconds
from tests.service.processes import COMMAND, Server, eventually
from tests.tools import missing, require

COLOUR_UNDER_RING = """chart => {
    const canvas = chart.querySelector("canvas");
    const [box, ring] = [canvas, chart.querySelector(".ring")].map(element => element.getBoundingClientRect());
    const [x, y] = [ring.x + ring.width / 2 - box.x, ring.y + ring.height / 2 - box.y];
    return [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
}"""


def test_a_job_goes_from_the_form_to_a_kernel_that_runs(page, server, tmp_path, monkeypatch):
    hosts = set()
    page.on("request", lambda request: hosts.add(request.url.removeprefix("blob:").split("/")[2]))
    page.goto(server.url)
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Operator").select_option("dense")
    page.get_by_label("Parameters").fill("M=12, N=40, K=24")
    page.get_by_label("Trials").fill("3")
    button(page, "Start tuning").click()
    expect(page.get_by_role("status", name="State")).to_have_text("succeeded")

    job = server.http.get(f"/v1/jobs/{page.url.split('/')[-1]}").json()
    trials = server.http.get(f"/v1/jobs/{job['id']}/trials").json()["items"]
    assert job["params"] == {"M": 12, "N": 40, "K": 24} and len(trials) == 3
    assert seconds(page.locator(".stats .value").first.inner_text()) == pytest.approx(job["best"]["cost"], rel=0.006)
    points = read_points(card(page, "Search"), 3)
    assert [lines[0] for lines in points] == ["Trial 1", "Trial 2", "Trial 3"]
    assert [seconds(lines[1]) for lines in points] == pytest.approx([trial["cost"] for trial in trials], rel=0.006)
    *colour, opacity = card(page, "Search").get_by_role("application").evaluate(COLOUR_UNDER_RING)
    assert opacity == 255 and max(colour) < 200, "a point is painted where the tooltip says"

    page.get_by_role("link", name="View kernel").click()
    expect(card(page, "Definition")).to_contain_text("def dense(")
    assert [lines[0] for lines in read_points(card(page, "Roofline"), 2)] == ["Baseline", "This kernel"]
    for tab, route in [("Loop nest", "loops"), ("Source", "source")]:
        button(page, tab).click()
        shown = page.get_by_role("group", name=f"the {tab.lower()}").text_content()
        assert shown.strip() == server.http.get(f"/v1/kernels/{job['kernel_id']}/{route}").text.strip()

    monkeypatch.chdir(tmp_path)
    bundle = download(page, "Download kernel")
    bundle.save_as(tmp_path / bundle.suggested_filename)
    (tmp_path / "main.py").write_text(page.get_by_role("group", name="the Python program").text_content())
    result = runpy.run_path("main.py")[job["outputs"][0]["name"]]
    np.testing.assert_array_equal(result, np.full((12, 40), 24 + 1))

    require("cc")
    button(page, "C").click()
    (tmp_path / "main.c").write_text(page.get_by_role("group", name="the C program").text_content())
    unzip, build = page.get_by_role("group", name="the build commands").text_content().split("\n", 1)
    with zipfile.ZipFile(unzip.removeprefix("unzip ")) as archive:
        archive.extractall()
    subprocess.run(f"{build.strip()} -Wall -Werror=implicit && ./a.out", shell=True, check=True)

    page.go_back()
    page.get_by_role("link", name="Tune further").click()
    expect(page.get_by_label("Parameters")).to_have_value(re.compile("N=40"))
    assert hosts == {server.url.removeprefix("http://")}


def test_a_job_and_its_kernel_say_why_it_may_be_slow(page, server):
    job = server.client.wait(server.client.submit(operator="matvec", params={"N": 8, "K": 40}, schedule="naive"))
    for path in (f"jobs/{job.id}", f"kernels/{job.kernel_id}"):
        page.goto(f"{server.url}/{path}")
        expect(card(page, "What may slow it")).to_contain_text("y runs scalar: its schedule has no vector loop.")


def test_a_jobs_download_has_its_names_though_the_kernel_is_an_earlier_jobs(page, server):
    source = "def named({0}: f32[7], {1}: const[f32[7]]):\n    Y[i:7] = {0}[i] - {1}[i]\n    return Y"
    for attempt in range(2, 10):  # by chance, the later search may win
        first, second = (
            server.client.wait(server.client.submit(source.format(*names).replace("-", f"- {attempt} *"), trials=1))
            for names in ("ab", "XW")
        )
        if first.kernel_id == second.kernel_id:
            break
    assert first.kernel_id == second.kernel_id
    page.goto(f"{server.url}/jobs/{second.id}")
    kernel = tilewright.load(download(page, "Download kernel").path())
    assert (kernel.bind(W=np.ones(7, "f4"))(X=np.zeros(7, "f4")) == -attempt).all()


@pytest.mark.parametrize("target", ["opencl", "hexagon-sim"])
def test_the_page_of_another_targets_kernel_has_a_roofline_and_a_program_that_runs(page, tmp_path, monkeypatch, target):
    with Server(tmp_path, targets=target) as server:
        if reason := next(each.reason for each in server.client.items("targets") if each.name == target):
            missing(reason)
        job = server.client.submit(operator="quantised_relu", target=target, trials=0)
        job = eventually(lambda: (now := server.client.job(job, 5)).finished_at and now)
        roofline = server.client.kernel(job.kernel_id).roofline
        page.goto(f"{server.url}/kernels/{job.kernel_id}")
        expect(card(page, "Roofline")).to_contain_text(f"At {roofline.limit} a call would take")
        assert target == "opencl" or (roofline.limit == "the issue rate of loads" and 0.3 < roofline.share <= 1)
        said = subprocess.check_output([*COMMAND, "kernels", "show", job.kernel_id, "--server", server.url], text=True)
        assert f"{roofline.share:.0%} of {roofline.limit}" in said
        for tab in "Loop nest", "Source":
            button(page, tab).click()
            expect(page.get_by_role("group", name=f"the {tab.lower()}")).to_be_visible()
        monkeypatch.chdir(tmp_path)
        bundle = download(page, "Download kernel")
        bundle.save_as(tmp_path / bundle.suggested_filename)
        (tmp_path / "main.py").write_text(page.get_by_role("group", name="the Python program").text_content())
        subprocess.run([sys.executable, "main.py"], check=True)
