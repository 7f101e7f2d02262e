"""Run by the release: fills its database through its own server, and writes down what it saw.

The current folder holds `jobs.json`, `model.onnx` and `inputs.npz`. This adds `NAME.zip` for each job, `outputs.npz`,
`records.jsonl` and `seen.json`.
"""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
from offered import offered

import tilewright

COMMAND = [sys.executable, "-P", "-m", "service.cli"]


def store(url):
    client, http = tilewright.Client(url), httpx.Client(base_url=url, timeout=60)
    submitted = {
        name: client.submit_model("model.onnx", **fields) if name == "model" else client.submit(**fields)
        for name, fields in json.loads(Path("jobs.json").read_text()).items()
    }
    jobs = {name: client.wait(job) for name, job in submitted.items()}
    inputs, outputs = np.load("inputs.npz"), {}
    for name, job in jobs.items():
        assert job.state == "succeeded", job.error
        Path(f"{name}.zip").write_bytes(client.bundle(job.kernel_id))
        result = tilewright.load(f"{name}.zip")(*[inputs[key] for key in inputs if key.startswith(f"{name}.")])
        outputs[name] = result["y"] if name == "model" else result
    np.savez("outputs.npz", **outputs)
    subprocess.run([*COMMAND, "export", "records.jsonl", "--server", url], check=True)

    paths = ["/v1/jobs", "/v1/kernels", "/v1/history", *[f"/v1/jobs/{job.id}/trials" for job in jobs.values()]]
    sources = {}
    for kernel in client.items("kernels"):
        paths += [f"/v1/kernels/{kernel.id}{part}" for part in ("", "/schedule", "/manifest")]
        sources[kernel.id] = http.get(f"/v1/kernels/{kernel.id}/source").text
    seen = {
        "package": tilewright.__file__,
        "jobs": jobs,
        "replies": {path: http.get(path).raise_for_status().json() for path in paths},
        "sources": sources,
        "offered": offered(http.get("/openapi.json").json(), *map(tilewright.load, ["dense.zip", "model.zip"])),
    }
    seen["token"] = subprocess.check_output([*COMMAND, "tokens", "create", "old"], text=True).strip()
    Path("seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    serve = [*COMMAND, "serve", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            store(server.stdout.readline().split()[-1])
        finally:
            server.terminate()
