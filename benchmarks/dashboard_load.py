"""How long the dashboard takes to open a job of 10,000 trials: `python -m benchmarks.dashboard_load`.

The clock runs from the start of navigation, with an empty cache, to the frame after the charts and the table are drawn.
The trials are made up. It needs Playwright, and `chromium` on PATH.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from db.schema import open_database
from service.settings import Settings
from tests.service.dashboard.browser import chromium
from tests.service.processes import Server
from tests.service.seeding import seed
from tuner.targets.cpu.host import cpu_name

TARGET_SECONDS = 1.0
SETTLE_MS = 2000  # a new browser window keeps the processors busy for a while by itself

# Runs in the page, so that the time of talking to the browser does not count.
STOPWATCH = """
window.opened = new Promise(function check(resolve) {
    const drawn = document.querySelectorAll("canvas").length === 2 && document.querySelector("tbody tr");
    requestAnimationFrame(() => drawn ? setTimeout(() => resolve(performance.now() / 1000)) : check(resolve));
});
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    if not (program := shutil.which("chromium")):
        parser.error("chromium is not on PATH")

    times = []
    with tempfile.TemporaryDirectory() as home:
        with closing(open_database(Settings(home=Path(home), database_url=None).database)) as database:
            [job] = seed(database, 1, arguments.trials)
        with Server(home, scripted=True) as server, chromium(program) as browser:
            for _ in range(arguments.repeats):
                with browser.new_context() as context:
                    page = context.new_page()
                    page.wait_for_timeout(SETTLE_MS)
                    page.add_init_script(STOPWATCH)
                    page.goto(f"{server.url}/jobs/{job}")
                    page.get_by_role("application", name=f"Cost of {arguments.trials:,} trials;").wait_for()
                    times.append(page.evaluate("window.opened"))
            version = browser.version

    median = statistics.median(times)
    print(f"{cpu_name()}, Chromium {version}, SQLite")
    print(f"{arguments.trials:,} trials open in {median:.2f} s: the median of {len(times)}", end=", ")
    print(f"from {min(times):.2f} to {max(times):.2f} s. The target is {TARGET_SECONDS:g} s.")
    return 0 if median <= TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
