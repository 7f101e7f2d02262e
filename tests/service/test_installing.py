"""The wheel, the Compose file and the pages that describe them."""

import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from contextlib import ExitStack

import pytest
import yaml

from service.api.app import create_app
from service.cli.parser import build_parser
from service.operations.service import Service
from service.settings import Settings
from tests import postgres
from tests.service.processes import CHECKOUT, environment, eventually
from tilewright.client import Client, ServiceError

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel unpacked as pip would do it, with the environment that finds it."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=CHECKOUT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    module, function = PROJECT["project"]["scripts"]["tilewright"].split(":")
    (folder / "tilewright").write_text(
        f"#!{sys.executable}\nfrom {module} import {function}\nraise SystemExit({function}())\n"
    )
    (folder / "tilewright").chmod(0o755)
    path = os.pathsep.join([str(folder), os.environ["PATH"]])
    return folder / "site", {"PYTHONPATH": str(folder / "site"), "PATH": path}


def test_the_wheel_is_whole_and_works_beside_a_users_modules_of_the_same_names(installed, tmp_path):
    site, variables = installed
    for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        files = (path for path in (CHECKOUT / package).rglob("*") if path.is_file() and path.suffix != ".pyc")
        assert [path for path in files if not (site / path.relative_to(CHECKOUT)).exists()] == []
    for name in ("db", "service", "compiler", "tuner"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    options = {"cwd": tmp_path, "env": environment(tmp_path / "home") | variables, "check": True}
    subprocess.run(["tilewright", "tune", "transpose", "--trials", "0", "--out", "k.zip"], **options)
    script = (
        f"import tilewright; tilewright.Client(); tilewright.load('k.zip'); assert {str(site)!r} in tilewright.__file__"
    )
    subprocess.run([sys.executable, "-c", script], **options)


def test_the_compose_files_commands_work_as_plain_processes(installed, postgres_url, tmp_path):
    services = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]
    http, cluster = postgres.free_port(), postgres.free_port()
    local = {
        "postgresql://tilewright@postgres/tilewright": postgres.new_database(postgres_url),
        "service:8786": f"127.0.0.1:{cluster}",
        "0.0.0.0": "127.0.0.1",
        "8786": str(cluster),
        "8000": str(http),
        "/certificates": str(tmp_path / "certificates"),
    }

    def localise(thing):
        return json.loads(re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], json.dumps(thing)))

    def as_service(name, command=None):
        variables = environment(tmp_path / name) | installed[1] | localise(services[name].get("environment", {}))
        return {"args": localise(command or services[name]["command"]), "env": variables, "cwd": tmp_path, "text": True}

    for _ in range(2):  # it runs at every `up`
        subprocess.run(**as_service("certificates"), check=True)
    token = subprocess.check_output(**as_service("service", ["tilewright", "tokens", "create", "admin"]))
    with ExitStack() as stack:
        service = stack.enter_context(subprocess.Popen(**as_service("service"), stdout=subprocess.PIPE))
        stack.callback(service.terminate)
        client = stack.enter_context(Client(service.stdout.readline().split()[-1], token))
        subprocess.run(
            **as_service("service", [sys.executable, *services["service"]["healthcheck"]["test"][2:]]), check=True
        )
        with pytest.raises(ServiceError, match="needs a token"):
            Client(client.url).job("1")
        job = client.submit(operator="softmax", trials=2)
        assert "cpu worker" in job.waiting_for

        worker = stack.enter_context(subprocess.Popen(**as_service("cpu-worker")))
        stack.callback(worker.terminate)
        ended = eventually(lambda: (now := client.job(job, wait=5)).finished_at and now, 180)
        assert (ended.state, ended.trials_done) == ("succeeded", 2)
        assert [(member.local, member.device) for member in client.items("workers")] == [(False, ended.device)]
        worker.terminate()
        worker.wait()
        eventually(lambda: next(client.items("workers")).state == "offline")
    assert (service.returncode, worker.returncode) == (0, 0)


def test_the_docs_list_every_setting_verb_and_route():
    def first_column(page):
        return set(re.findall(r"^\| `([^`]+)`", (CHECKOUT / "docs" / page).read_text(), re.MULTILINE))

    settings = {name for name in first_column("deployment.md") if name.startswith("TILEWRIGHT_")}
    assert settings == {f"TILEWRIGHT_{name.upper()}" for name in Settings.model_fields}
    [verbs] = (action.choices for action in build_parser()._actions if action.choices)
    assert set(verbs) <= {entry.split()[0] for entry in first_column("cli.md")}
    paths = create_app(Service(Settings(), None, None)).openapi()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} <= first_column("http.md")
