"""The grammar of the command line. `verb` names the function to run, as module:name within this package."""

from argparse import ArgumentParser, _SubParsersAction
from pathlib import Path
from typing import TypeAlias, get_args

from compiler.machine import EXAMPLES, FLEET
from compiler.model_options import Precision, WeightForm

Verbs: TypeAlias = "_SubParsersAction[ArgumentParser]"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("tilewright", description="A tensor operator's formula in, a checked and tuned kernel out.")
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    _tuning(verbs)
    _serving(verbs)
    _records(verbs)
    _access(verbs)
    return parser


def _verb(verbs: Verbs, name: str, function: str, summary: str) -> ArgumentParser:
    parser = verbs.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(verb=function)
    return parser


def _client_verb(verbs: Verbs, name: str, function: str, summary: str, json: bool = False) -> ArgumentParser:
    parser = _verb(verbs, name, function, summary)
    parser.add_argument("--server", metavar="URL", help="ask this server, and not this machine's database")
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _definition_options(parser: ArgumentParser) -> None:
    parser.add_argument("definition", nargs="?", metavar="FILE.tw|OPERATOR|EINSUM|MODEL.onnx", help="what to compute")
    parser.add_argument("-p", "--param", nargs="+", action="extend", default=[], metavar="NAME=NUMBER|NAME=MIN..MAX")
    parser.add_argument(
        "--typical", nargs="+", action="extend", default=[], metavar="NAME=N,N", help="a range's commonest values"
    )
    parser.add_argument(
        "--gradient", nargs="+", action="extend", metavar="INPUT", help="build the gradient of these float inputs"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="default: every available core")
    parser.add_argument("--schedule", metavar="FILE.json|naive|injective", help="use this schedule")
    feeding = "a model's outputs that feed inputs of its next call; `*` stands for any text"
    parser.add_argument("--state", nargs="+", action="extend", default=[], metavar="OUTPUT=INPUT", help=feeding)
    parser.add_argument("--weights", choices=get_args(WeightForm), help="store a model's large matrices in this form")
    parser.add_argument("--precision", choices=get_args(Precision), help="let a model's products round their operands")


def _machines_option(parser: ArgumentParser) -> None:
    processors = f"put code for each in one bundle: {', '.join(FLEET)}"
    parser.add_argument("--machines", nargs="+", action="extend", metavar="MACHINE", help=processors)


def _tuning(verbs: Verbs) -> None:
    tune = _client_verb(verbs, "tune", "tune:tune", "search for a fast kernel", json=True)
    _definition_options(tune)
    tune.add_argument("--start", metavar="FILE.json|naive|injective", help="search from this schedule")
    tune.add_argument("--target", help="default: cpu")
    tune.add_argument("--device", metavar="KIND", help="a kind of device, as `tilewright workers` lists it")
    _machines_option(tune)
    tune.add_argument("--trials", type=int, metavar="N", help="a ceiling; 0 takes the cost model's first choice")
    tune.add_argument("--seconds", type=float, metavar="S", help="a ceiling; with neither, 100 trials or 60 seconds")
    tune.add_argument("--seed", type=int, metavar="N")
    tune.add_argument(
        "--no-rewrites", dest="rewrites", action="store_const", const=False, help="forbid inexact rewrites"
    )
    tune.add_argument("--out", type=Path, metavar="BUNDLE.zip", help="write the kernel's bundle here")

    show = _verb(
        verbs, "show", "show:show", "print a definition's stages and loops, or a schedule's loop nest and source"
    )
    _definition_options(show)
    show.add_argument("--only", choices=["definition", "stages", "loops", "source"], help="print this part alone")
    show.add_argument("--machine", choices=EXAMPLES, help="default: this one")

    rebuild = _verb(verbs, "rebuild", "rebuild:rebuild", "build and check a bundle's schedule for this machine")
    rebuild.add_argument("bundle", type=Path, metavar="BUNDLE.zip")
    _machines_option(rebuild)
    rebuild.add_argument("--out", type=Path, metavar="NEW.zip", help="default: replace the bundle")
    rebuild.add_argument(
        "--threads", type=int, metavar="N", help="default: as before, but at most this machine's cores"
    )

    profile = _verb(verbs, "profile", "profile:profile", "show where the time of a call of a model goes")
    profile.add_argument("bundle", type=Path, metavar="BUNDLE.zip")
    sizes = "for each range; default: its first typical value, or else its greatest"
    profile.add_argument("-p", "--param", nargs="+", action="extend", default=[], metavar="NAME=NUMBER", help=sizes)
    profile.add_argument("--seconds", type=float, default=2, metavar="S", help="to call it for; default: 2")
    profile.add_argument("--json", action="store_true", help="print JSON")

    _client_verb(verbs, "operators", "records:list_operators", "list the library's operators", json=True)


def _serving(verbs: Verbs) -> None:
    serve = _verb(verbs, "serve", "serve:serve", "run the HTTP service and the dashboard")
    serve.add_argument("--host", help="default: 127.0.0.1; any but loopback needs a token")
    serve.add_argument("--port", type=int, help="default: 8000; 0 picks a free one")
    serve.add_argument("--cluster", metavar="HOST:PORT", help="listen here for workers, and measure only on them")

    worker = _verb(verbs, "worker", "worker:worker", "build and measure for servers that run with --cluster")
    worker.add_argument("addresses", nargs="+", metavar="HOST:PORT")
    worker.add_argument(
        "--target", dest="targets", nargs="+", action="extend", metavar="TARGET", help="default: all that it finds"
    )
    worker.add_argument("--host", dest="own_host", metavar="HOST", help="this machine's address as servers see it")
    worker.add_argument("--name")

    for parser in (serve, worker):
        parser.add_argument("--certificates", type=Path, metavar="FOLDER", help="for mutual TLS in the cluster")


def _records(verbs: Verbs) -> None:
    jobs = _client_verb(verbs, "jobs", "records:jobs", "list, show, cancel or delete jobs", json=True)
    jobs.add_argument("action", nargs="?", default="list", choices=["list", "show", "trials", "cancel", "delete"])
    jobs.add_argument("--state", help="list only jobs in this state")
    jobs.add_argument("--search", metavar="WORDS", help="list only jobs with these in their name, types or shapes")

    kernels = _client_verb(verbs, "kernels", "records:kernels", "list, show, fetch or delete stored kernels", json=True)
    actions = ["list", "show", "schedule", "source", "fetch", "delete"]
    kernels.add_argument("action", nargs="?", default="list", choices=actions)
    kernels.add_argument("--all", action="store_true", help="list also those that are not the best for their key")
    kernels.add_argument("--out", type=Path, metavar="BUNDLE.zip", help="where to fetch to; default: NAME-ID.zip")

    for parser in (jobs, kernels):
        parser.add_argument("id", nargs="?", metavar="ID")
        parser.add_argument("--limit", type=int, default=50, metavar="N", help="list the newest N; default: 50")

    _client_verb(verbs, "workers", "records:list_workers", "list workers and their devices", json=True)

    prune = _client_verb(verbs, "prune", "records:prune", "delete old jobs and their trials; best kernels stay")
    prune.add_argument("--older-than", type=float, required=True, metavar="DAYS")

    export = _client_verb(verbs, "export", "exchange:export_records", "write the best kernels' schedules as JSON lines")
    export.add_argument("out", nargs="?", type=Path, metavar="FILE.jsonl", help="default: standard output")

    for parser in (jobs, kernels, export):
        parser.add_argument("--name", help="only those whose function has this name")
        parser.add_argument("--target", help="only those for this target")

    load = _client_verb(verbs, "import", "exchange:import_records", "build, check and time exported schedules here")
    load.add_argument("file", type=Path, metavar="FILE.jsonl")
    load.add_argument("--threads", type=int, metavar="N", help="default: as recorded")


def _access(verbs: Verbs) -> None:
    tokens = verbs.add_parser("tokens", help="make, list and revoke bearer tokens")
    actions = tokens.add_subparsers(required=True, metavar="ACTION")
    create = _verb(actions, "create", "tokens:create", "make a token, and print it this once")
    create.add_argument("name")
    create.add_argument("--read-only", action="store_true")
    _verb(actions, "list", "tokens:list_tokens", "list the tokens")
    _verb(actions, "revoke", "tokens:revoke", "revoke a token").add_argument("name")
    _verb(actions, "clear", "tokens:clear", "forget every token, so that a server on loopback asks for none")

    certificates = _verb(verbs, "certificates", "worker:certificates", "make a cluster's certificates for mutual TLS")
    certificates.add_argument("folder", type=Path, metavar="FOLDER")
