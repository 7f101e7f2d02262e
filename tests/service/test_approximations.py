"""Whatever describes a kernel says whether it is approximate."""

import json

import numpy as np

import tilewright
from service.cli import main
from tests.service.convolving import SHAPE, convolving_model
from tilewright.bundle import Bundle

WINOGRAD = [{"op": "rewrite", "stage": "Y", "rule": "winograd2"}]
LABEL = [{"rewrite": "winograd2", "stage": "Y", "kernel": None}]


def test_a_job_describes_the_earlier_kernel_that_it_delivers(scripted):
    """Scripted bundles have no label in their manifests, as older ones have none."""
    client, asked = scripted.client, {"operator": "conv2d"}
    first = client.wait(client.submit(**asked, schedule=WINOGRAD))
    slower = asked | {"trials": 3, "seed": 5, "idempotency_key": "slower"}
    job = client.wait(queued := client.submit(**slower))
    assert job.kernel_id == first.kernel_id != job.own_kernel_id
    assert (queued.approximations, client.kernel(job.own_kernel_id).approximations) == (None, [])
    records = [
        job,
        client.submit(**slower),
        client.cancel(job),
        next(client.items("jobs")),
        client.kernel(job.kernel_id),
        scripted.http.get(f"/v1/kernels/{job.kernel_id}/manifest").json(),
        Bundle.read(client.bundle(job.kernel_id)).manifest.fields,
    ]
    assert [record["approximations"] for record in records] == [LABEL] * len(records)


def test_the_command_line_says_so_for_an_operator(server, tmp_path, capsys):
    (schedule := tmp_path / "steps.json").write_text(json.dumps(WINOGRAD))
    command = ["tune", "conv2d", "-p", "H=4", "W=4", "C=2", "K=2", "--server", server.url, "--schedule"]
    assert main([*command, "naive"]) == 0 and "approximate" not in capsys.readouterr().out
    assert main([*command, str(schedule), "--json"]) == 0
    job = json.loads(capsys.readouterr().out)
    assert job["approximations"] == LABEL
    for verb, id in ("jobs", job["id"]), ("kernels", job["kernel_id"]):
        assert main([verb, "show", id, "--server", server.url]) == 0
        said = capsys.readouterr().out
        assert "approximate, since it uses winograd2 in Y" in said and "--no-rewrites" in said


def test_no_rewrites_holds_for_a_model_whose_approximate_kernels_are_stored(server, tmp_path, capsys):
    (path := tmp_path / "net.onnx").write_bytes(convolving_model())
    image = np.ones(SHAPE, "f4")
    image[0, :, 9, 9] = np.nan

    def tuned(*options):
        assert main(["tune", str(path), "--out", str(tmp_path / "net.zip"), "--server", server.url, *options]) == 0
        model = tilewright.load(tmp_path / "net.zip")
        return capsys.readouterr().out, model.manifest["approximations"], np.isnan(model(image)["y"]).any(axis=1).sum()

    said, [found], _ = tuned("--trials", "0")
    assert f"approximate, since it uses {found['rewrite']} in {found['kernel']}\n" in said

    said, labels, spoilt = tuned("--trials", "2", "--no-rewrites")
    assert ("approximate" in said, labels, spoilt) == (False, [], 9)
    trials = list(server.client.items(f"jobs/{next(server.client.items('jobs')).id}/trials"))
    assert trials and not any(step["op"] == "rewrite" for trial in trials for step in trial.schedule)
