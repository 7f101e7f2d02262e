"""A model's job and bundle, on a real server."""

import runpy
import subprocess
import zipfile

import numpy as np
from playwright.sync_api import expect

from tests.compiler.onnx.samples import classified, classifier
from tests.service.convolving import convolving_model
from tests.service.dashboard.reading import button, card, column, download
from tests.tools import require

NAME = 'x "1"\n*/ \\'


def test_a_model_is_followed_kernel_by_kernel_and_its_programs_run(page, server, tmp_path, monkeypatch):
    model = classifier(56)
    model.graph.input[0].name = model.graph.node[0].input[0] = NAME
    job = server.client.submit_model(model.SerializeToString(), {"batch": 2}, name="watched", trials=5)
    page.goto(f"{server.url}/jobs/{job.id}")
    expect(column(card(page, "Kernels"), 1)).to_have_text(["matmul_add_relu_1", "softmax_1"])
    expect(page.get_by_role("status", name="State")).to_have_text("succeeded")
    parts = server.client.job(job).parts
    expect(column(card(page, "Kernels"), 7)).to_have_text([str(part.trials) for part in parts])
    for part in parts:
        page.get_by_role("link", name=part.name, exact=True).click()
        expect(card(page, f"Search for {part.name}")).to_be_visible()
        expect(column(page.get_by_role("table", name="Trials"), 1)).to_have_count(part.trials)

    page.get_by_role("link", name="View model").click()
    expect(page.get_by_role("group", name="the schedule")).to_contain_text("# softmax_1")
    monkeypatch.chdir(tmp_path)
    bundle = download(page, "Download model")
    bundle.save_as(tmp_path / bundle.suggested_filename)
    (tmp_path / "main.py").write_text(page.get_by_role("group", name="the Python program").text_content())
    np.testing.assert_allclose(runpy.run_path("main.py")["outputs"]["y"], classified(model, np.ones((2, 56))), 1e-4)

    require("cc")
    button(page, "C").click()
    (tmp_path / "main.c").write_text(page.get_by_role("group", name="the C program").text_content())
    unzip, build = page.get_by_role("group", name="the build commands").text_content().split("\n", 1)
    with zipfile.ZipFile(unzip.removeprefix("unzip ")) as archive:
        archive.extractall()
    subprocess.run(f"{build.strip()} -Wall -Werror=implicit && ./a.out", shell=True, check=True)

    page.get_by_role("main").get_by_role("link", name="History").click()
    expect(card(page, "Best model, job by job").locator("canvas")).to_be_visible()


def test_an_approximate_model_and_its_kernel_say_so(page, server):
    job = server.client.wait(server.client.submit_model(convolving_model(), trials=0))
    [found] = job.approximations
    notice = page.locator(".notice", has_text="Approximate")
    page.goto(f"{server.url}/jobs/{job.id}")
    expect(notice).to_contain_text(f"This model uses {found['rewrite']} in {found['kernel']}.")
    expect(notice).to_contain_text("--no-rewrites")
    expect(card(page, "Kernels").get_by_role("row").filter(has_text="approximate")).to_contain_text([found["kernel"]])
    for part in job.parts:
        page.goto(f"{server.url}/kernels/{part.kernel_id}")
        expect(card(page, "Definition")).to_be_visible()
        expect(notice).to_have_count(int(part.name == found["kernel"]))
