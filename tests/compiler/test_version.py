"""`compiler.VERSION` is part of a kernel's key, so it must rise whenever a schedule gives different code.

golden.jsonl holds fixed programs and schedules for described machines, so neither the search nor this machine's
processor matters. After raising the version, `python -m tests.compiler.test_version` records the new digests.
To add a case, append a line whose `version` is 0, and run that too.
"""

import json
import sys
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import compiler
from compiler.frontend import parse
from compiler.ir.instructions import INSTRUCTIONS
from compiler.machine import EXAMPLES
from compiler.targets import TARGETS

GOLDEN = Path(__file__).with_name("golden.jsonl")
CASES = [json.loads(line) for line in GOLDEN.read_text().splitlines()]


def machine_of(case):
    machine = EXAMPLES[case["machine"]]
    return replace(machine, features=(*machine.features, *case["features"]))


def digest(case):
    """The symbol is left out, since it also depends on the manifest."""
    code = compiler.generate(parse(case["source"], case["params"]), case["schedule"], machine_of(case), 4)
    return sha256(code.source.replace(code.manifest["symbol"], "").encode()).hexdigest()[:16]


def changed_within_a_version():
    return [case["name"] for case in CASES if case["version"] >= compiler.VERSION and case["digest"] != digest(case)]


def test_generated_code_changes_only_with_the_version():
    assert not changed_within_a_version(), "raise compiler.VERSION, then run python -m tests.compiler.test_version"
    assert {case["version"] for case in CASES} == {compiler.VERSION}, "run python -m tests.compiler.test_version"


def test_the_cases_cover_every_target_and_instruction():
    assert {machine_of(case).target for case in CASES} == set(TARGETS)
    named = {step.get("instruction") for case in CASES for step in case["schedule"]}
    assert named >= {row.full_name for row in INSTRUCTIONS}


if __name__ == "__main__":
    if changed := changed_within_a_version():
        sys.exit(f"the code of {', '.join(changed)} has changed, so raise compiler.VERSION first")
    recorded = (case | {"version": compiler.VERSION, "digest": digest(case)} for case in CASES)
    GOLDEN.write_text("".join(f"{json.dumps(case)}\n" for case in recorded))
