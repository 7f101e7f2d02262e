"""Reading a page as its user does."""

import csv
import io

UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def column(table, position):
    return table.locator(f"tbody td:nth-child({position})")


def seconds(text):
    value, unit = text.split()[:2]
    return float(value) * UNITS[unit]


def read_points(scope, count):
    """The lines of the tooltips of a chart's first points, by the keyboard."""
    chart, points = scope.get_by_role("application"), []
    chart.locator("canvas").wait_for()
    for _ in range(count):
        chart.press("ArrowRight")
        points.append(chart.get_by_role("status").inner_text().splitlines())
    return points


def download(page, label):
    with page.expect_download() as started:
        button(page, label).click()
    return started.value


def exported_trials(page):
    text = download(page, "Export CSV").path().read_bytes().decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))
