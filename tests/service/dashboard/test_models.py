"""A model's job and bundle, on a real server."""

import runpy
import subprocess
import zipfile
from contextlib import closing

import numpy as np
from playwright.sync_api import expect
from sqlalchemy import update

from db import tables
from db.schema import open_database
from service.settings import Settings
from tests.compiler.onnx.samples import classified, classifier
from tests.service.convolving import convolving_model
from tests.service.dashboard.reading import button, card, column, download, exported_trials
from tests.service.dashboard.stories import FIRST, HOSTILE
from tests.service.seeding import seed
from tests.tools import require

NAME = 'x "1"\n*/ \\'


def test_a_model_is_followed_kernel_by_kernel_and_its_programs_run(page, server, tmp_path, monkeypatch):
    model = classifier(56)
    model.graph.input[0].name = model.graph.node[0].input[0] = NAME
    job = server.client.submit_model(model.SerializeToString(), {"batch": 2}, name="watched", trials=5)
    page.goto(f"{server.url}/jobs/{job.id}")
    expect(column(card(page, "Kernels"), 1)).to_have_count(2)
    expect(page.get_by_role("status", name="State")).to_have_text("succeeded")
    parts = sorted(server.client.job(job).parts, key=lambda part: -part.share)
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


def test_a_model_is_sent_from_the_form_and_its_kernels_are_told_apart(page, server, tmp_path):
    page.may_fail_with = ["422"]
    (tmp_path / "sent.onnx").write_bytes(classifier(72).SerializeToString())
    page.goto(f"{server.url}/new")
    button(page, "Model").click()
    page.get_by_label("ONNX file").set_input_files(tmp_path / "sent.onnx")
    page.get_by_label("Trials").fill("10")
    button(page, "Start tuning").click()
    expect(card(page, "Computation").get_by_role("alert")).to_contain_text("batch")
    page.get_by_label("Dimensions").fill("batch=1..3")
    button(page, "Start tuning").click()
    expect(page.get_by_role("status", name="State")).to_have_text("succeeded")
    job = server.client.job(page.url.split("/")[-1])
    assert (job.name, job.params) == ("sent", {"batch": {"min": 1, "max": 3}})

    name = next(server.client.items(f"jobs/{job.id}/trials")).name
    page.goto(f"{server.url}/jobs/{job.id}?kernel={name}")
    expect(card(page, f"Trials of {name}")).to_be_visible()
    assert {row["kernel"] for row in exported_trials(page)} == {name}
    page.goto(f"{server.url}/kernels/{job.parts[0].kernel_id}")
    page.get_by_role("main").get_by_role("link", name="History").click()
    expect(card(page, "Jobs").get_by_role("link", name=f"Job {job.id}").first).to_be_visible()


def test_a_models_page_leads_with_its_costliest_kernels_and_follows_the_tuning(page, staged):
    def set_parts(tuning):
        times = {"uses": 1, "kernel_id": FIRST, "reused": False, "first": 1, "trials": 0, "seconds": 0}
        parts = [
            {"name": f"k{n}", "cost": n + 1, "state": "tuning" if n == tuning else "ready", **times} for n in range(14)
        ]
        parts[1]["kernel_id"] = HOSTILE
        with database.write() as session:
            session.get(tables.Job, job_id).parts = parts

    with closing(open_database(Settings(home=staged.home).database)) as database:
        [job_id] = seed(database, 1, 2)
        with database.write() as session:
            job = session.get(tables.Job, job_id)
            job.kind, job.state, job.lease_until = "model", "running", 1e12
            session.execute(update(tables.Trial).filter_by(job_id=job_id).values(part=tables.Trial.number - 1))
        set_parts(tuning=13)
        page.goto(f"{staged.url}/jobs/{job_id}")
        expect(column(card(page, "Kernels"), 1)).to_have_text([f"k{n}" for n in range(13, 3, -1)])
        expect(card(page, "Kernels")).to_contain_text("4 more kernels, with 9.5% of the time")
        set_parts(tuning=0)
        expect(column(card(page, "Trials of k0"), 1)).to_have_text(["1"])
        button(page, "Show all").click()
        expect(column(card(page, "Kernels"), 1)).to_have_count(14)
        page.goto(f"{staged.url}/compare?a=trial-{job_id}-1&b=trial-{job_id}-2")
        expect(page.locator(".notice")).to_contain_text("These compute different things")
        staged.client.cancel(str(job_id))
