"""Schemathesis, from the server's own OpenAPI document."""

import os
import subprocess
import sys

from tests.service.scripted import request

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "4")


def test_no_request_makes_a_server_error(scripted, tmp_path):
    for _ in range(2):
        scripted.client.wait(scripted.client.submit(**request(trials=3)))
    # Half of the ids name records that exist. A held reply would only make the run wait.
    (tmp_path / "schemathesis.toml").write_text(
        'dictionaries.ids.values = ["1", "2"]\n'
        'parameters."path.id" = { dictionary = "ids", probability = 0.5 }\n'
        'parameters."query.wait" = 0\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", EXAMPLES, "--seed", "0", "--phases", "examples,fuzzing"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{scripted.url}/openapi.json", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
