import textwrap

import pytest

from compiler.frontend import parse
from tests.compiler.frontend.helpers import definition, refusal

CLEAN = definition("X: f32[N]", "Y[i:N] = (", "    X[i] * 2", ")")


@pytest.mark.parametrize(
    "source",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("    ", "\t"),
        CLEAN.replace("\n", "  # größer\n\n"),
        CLEAN.rstrip(),
        CLEAN + "   ",
        "#!/usr/bin/env tilewright\n# coding: latin-1\n'''About.'''\n"
        + CLEAN.replace(":\n", ':\n    """Doubles."""\n'),
        "\n# pasted from a string\n" + textwrap.indent(CLEAN, "        ") + "    ",
    ],
)
def test_as_people_save_it(source):
    assert parse(source, {"N": 4}) == parse(CLEAN, {"N": 4})


def test_columns_count_characters():
    source = definition("größe: f32[4]", "Y[i:4] = größe[i] + größe[i + 1]")
    assert (refusal(source).line, refusal(source).column) == (2, 25)
    indented = refusal("\ufeff" + textwrap.indent(source, "  ").replace("\n", "\r\n"))
    assert (indented.line, indented.column) == (2, 27)
    assert refusal(definition("größe: f32[4]", "Y[i:4] = größe[i] $ 1")).column == 23


def test_a_parameters_name_is_normalised_as_the_sources_is():
    micro, mu = "\u00b5", "\u03bc"
    for written, given in ((micro, micro), (mu, micro), (micro, mu)):
        assert parse(definition("", f"Y[i:{written}] = i"), {given: 3}).tensors["Y"].shape == (3,)


def test_the_source_is_never_run(tmp_path):
    refusal(definition("", f"N = open({str(tmp_path / 'ran')!r}, 'w')", "Y[()] = 1"))
    assert not list(tmp_path.iterdir())


def test_stages_that_no_output_needs_are_dropped():
    program = parse(definition("X: f32[4], U: i8[2]", "A[i:4] = X[i]", "B[i:4] = A[i]", "Y[i:4] = A[i]"), {})
    assert list(program.tensors) == ["X", "U", "A", "Y"]
