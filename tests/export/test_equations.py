import ast
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import shallows as sh
from shallows.coding import Coding
from shallows.export import to_equations
from shallows.tables.columns import Column

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("purelin", ["y_1 = n1_1"]),
        ("tansig", ["a1_1 = tanh(n1_1)"]),
        ("logsig", ["a1_1 = 1 / (1 + exp(-n1_1))"]),
        ("poslin", ["a1_1 = max(n1_1, 0)"]),
        ("radbas", ["a1_1 = exp(-n1_1 * n1_1)"]),
        (
            "softmax",
            [
                "t_1 = max(n1_1, n1_2)",
                "t_2 = exp(n1_1 - t_1)",
                "t_4 = t_2 + t_3",
                "a1_1 = t_2 / t_4",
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


def test_wide_layers_keep_within_a_spreadsheets_limits(run_equations, rng):
    net, x = sh.Network([280, 260], ["softmax"], seed=0), rng.normal(size=(2, 280))
    lines = to_equations(net).splitlines()
    assert max(map(len, lines)) < 8192
    assert max(line.count(",") for line in lines) < 255
    np.testing.assert_allclose(run_equations([(net, x)])[0], net(x), rtol=1e-12)


@pytest.fixture
def pumps(rng):
    kinds = rng.choice(["steel", "=cast iron"], 100)
    x = pd.DataFrame({"flow rate": rng.uniform(1, 5, 100), "exp": rng.uniform(2000, 2020, 100)})
    head = 3 * x["flow rate"] - x["exp"] / 50 + 2 * (kinds == "steel")
    return x.assign(kind=kinds), head.rename("head")


def test_a_linear_network_is_printed_as_one_line_in_the_users_names(pumps):
    lines = to_equations(sh.fit(*pumps, hidden=[], seed=0), for_print=True).splitlines()
    assert lines[:2] == ['# flow_rate is "flow rate"', '# exp_1 is "exp"']
    assert [line for line in lines if not line.startswith("#")] == [
        r'head = 3 * flow_rate - 0.02 * exp_1 - 2 * (kind == "\x3dcast iron") + 2'
    ]


@pytest.mark.parametrize("has_gaps", [False, True])
def test_printed_equations_predict_as_the_network_does(pumps, notation, has_gaps):
    x, y = pumps[0].copy(), np.sin(pumps[1] / 4)
    x.loc[: 9 * has_gaps - 1, "exp"] = np.nan
    net = sh.fit(x, y, hidden=[3], members=2, epochs=20, seed=0)
    text = to_equations(net, for_print=True)
    values = dict(
        zip(
            ["flow_rate", "exp_1", "kind"],
            map(np.asarray, x.to_dict("series").values()),
            strict=True,
        )
    )
    exec(text, {"__builtins__": notation}, values)
    np.testing.assert_allclose(values["head"], net(x), atol=3e-4 * np.ptp(y))
    assert ("ISERROR" in text) == has_gaps
    assert not re.search(r"\d{10}", text)
    assert text.count("ISERROR(exp_1)") == has_gaps
    assert text.count("ISERROR") == 2 * has_gaps


def printed(net, x, notation):
    """Return the equations for print, having checked that they predict as the network does."""
    text = to_equations(net, for_print=True)
    values = {f"x_{k}": column for k, column in enumerate(x.T, 1)}
    exec(text, {"__builtins__": notation}, values)
    np.testing.assert_allclose(values["y_1"], net(x), atol=3e-4 * np.ptp(net(x)))
    return text


def test_a_squashed_input_and_softplus_are_printed_plainly(rng, notation):
    x = rng.uniform(size=(80, 1))
    net = sh.Network([1, 2, 1], ["softplus", "purelin"], seed=0)
    net.input_scaling = Coding([0], [1], low=1 / 3, high=1 / 3, softness=1 / 7)
    sh.train(net, x, np.sqrt(x[:, 0]), epochs=5)
    text = printed(net, x, notation)
    assert text.count("ln(1 + exp(") == 2
    assert text.count("ln(1 + ") == text.count("ln(") == 3
    assert not re.search(r"\d{10}|>|max", text)


@pytest.mark.parametrize("ceiling", [5.0, 100.0])
def test_a_ceiling_is_printed_only_if_it_is_reached(rng, notation, ceiling):
    x = rng.uniform(size=(60, 2))
    net = sh.fit(x, np.exp(x @ [1, 2]), hidden=[], target_transform="log")
    targets = replace(net.output_scaling, ceiling=np.array([ceiling]))
    net = sh.Network.from_model(replace(net.model, output_scaling=targets), net.backend)
    text = printed(net, x, notation)
    assert ("IF" in text) == (ceiling < np.exp(3))
    assert "< 0, 0," not in text
