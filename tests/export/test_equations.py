import ast
import re
from dataclasses import replace

import pytest

import shallows as sh
from shallows.export import to_equations
from shallows.tables.columns import Column

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("purelin", ["a1_1 = n1_1"]),
        ("tansig", ["a1_1 = tanh(n1_1)"]),
        ("logsig", ["a1_1 = 1 / (1 + exp(-n1_1))"]),
        ("poslin", ["a1_1 = max(n1_1, 0)"]),
        ("radbas", ["a1_1 = exp(-n1_1 * n1_1)"]),
        (
            "softmax",
            [
                "t1_1 = max(n1_1, n1_2)",
                "t1_2_1 = exp(n1_1 - t1_1)",
                "t1_3 = t1_2_1 + t1_2_2",
                "a1_1 = t1_2_1 / t1_3",
            ],
        ),
    ],
)
def test_common_functions_read_as_in_a_textbook(name, lines):
    assert set(lines) <= set(to_equations(sh.Network([1, 2], [name])).splitlines())


def test_the_notation_avoids_what_spreadsheets_read_differently(own):
    functions = [f for f in vars(sh).values() if isinstance(f, sh.TransferFunction)]
    functions.append(own(lambda xp, n: -(n**1.5) + xp.log(n) + xp.floor(n)))
    text = to_equations(sh.Ensemble([2] * (len(functions) + 1), functions, members=2))
    equations = "\n".join(line for line in text.splitlines() if not line.startswith("#"))
    assert not re.search(r"\^|\*\*|==|!=|\binf\b|\blog|floor|expm1", equations)
    assert not re.search(r"\b[A-Za-z]{1,3}\d+\b", equations), "a name is the address of a cell"


def test_column_names_read_back_and_cannot_start_a_cell():
    names = ("Größe (mm)", "=1+1", "a,=b;=c\t=d", 'say "\\n"\n')
    net = sh.Network([len(names), 1])
    net.input_scaling = replace(net.input_scaling, columns=tuple(map(Column, names)))
    literals = re.findall(r"^# x_\d is (.*)$", to_equations(net), re.MULTILINE)
    assert tuple(map(ast.literal_eval, literals)) == names
    assert literals[0] == '"Größe (mm)"'
    assert not set("=,;\t") & set("".join(literals))
