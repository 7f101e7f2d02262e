"""docs/tutorial.md is run as it is written: its files are saved, and its commands go to one shell, in order."""

import os
import re
import subprocess
import sys

from tests.service.processes import CHECKOUT, COMMAND, environment
from tests.tools import require

PAGE = (CHECKOUT / "docs/tutorial.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"Save this as `(.+?)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))
CONSOLES = re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL)
SHOWN = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(CONSOLES), re.MULTILINE)  # each command, and its output


def run_commands(folder):
    """What each command printed. Its stderr counts only if it failed, since progress goes there too."""
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (programs := folder / "bin").mkdir()
    for name, words in {"tilewright": COMMAND, "python": [sys.executable]}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {subprocess.list2cmdline(words)} "$@"\n')
        (programs / name).chmod(0o755)
    script = "".join(f"{{ {command}; }} 2> stderr || cat stderr; printf '\\f'\n" for command, _ in SHOWN)
    variables = environment(folder / "home") | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output(["sh", "-c", script], cwd=folder, env=variables, text=True).split("\f")[:-1]


def without_what_varies(output):
    """Of the lines in which `tune` reports timings and the machine, only the labels stay."""
    output = re.sub(r"^(job +\d+, \w+):.*", r"\1", output, flags=re.MULTILINE)
    if "\nbaseline " in output:  # a search's remarks depend on what it found
        output = re.sub(r"^remarks .*\n(?: .*\n)*", "", output, flags=re.MULTILINE)
    return re.sub(r"^(baseline|best|kernel|device|speed|roofline)  .*", r"\1", output, flags=re.MULTILINE)


def test_every_command_prints_what_the_page_shows(tmp_path):
    require("cc")
    assert len(FILES) + len(CONSOLES) == PAGE.count("```") // 2, "a block on the page is neither saved nor run"
    for (command, shown), printed in zip(SHOWN, run_commands(tmp_path), strict=True):
        assert without_what_varies(printed) == without_what_varies(shown), command
