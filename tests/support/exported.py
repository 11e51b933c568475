"""Networks that every export must hold, and the programs that run exports."""

import functools
import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import shallows as sh
from shallows.coding import Coding, Feature, TargetCoding
from shallows.coding.angles import Angle
from shallows.tables.columns import Column

HOSTILE = ("*/", '"); exit(', "=1+1", "??/", "a\nb", "a-b", "a_b", "A_b", "{unit}", "温度", "%s\\")
CODING = Coding(
    offset=[2, 19000, 0.5, 0.25, 0.25, 1, 0, 0.1],
    gain=[0.5, 0.01, 2, 1, 3, 0.5, 1, 1],
    low=[-1, *[-np.inf] * 7],
    high=[1, 0.5, *[np.inf] * 6],
    softness=0.5,
    columns=(
        Column("flow */"),
        Column("=1+1", "category", HOSTILE),
        Column("day", "date"),
        Column("serial", "unused"),
        Column("town", "category", tuple(f"Town {k}" for k in range(1000))),
    ),
    features=(
        *(Feature(0), Feature(2), Feature(0, "gap"), Feature(1, "is", (1,)), Feature(1, "gap")),
        Feature(1, "lookup", tuple(np.cos(np.arange(len(HOSTILE))))),
        Feature(4, "lookup", tuple(np.sin(np.arange(1000)))),
        Feature(2, "wave", (7, 0.25)),
    ),
    fills=True,
)
WITH_STEP = (*CODING.features[:-1], Feature(0, "step", (2.5, 0.4)))


def messy_table(rng):
    """Rows for `CODING`, with gaps, long tails and unseen categories."""
    days = pd.to_timedelta(rng.integers(-200, 200, 60) + 19000, "D")
    table = pd.DataFrame(
        {
            "flow */": 2 + rng.standard_cauchy(60) ** 3,
            "=1+1": rng.choice([*HOSTILE, "unseen"], 60),
            "day": pd.Timestamp("1970-01-01") + days,
            "serial": [f"no. {k}" for k in range(60)],
            "town": [f"Town {k}" for k in [0, 999, *rng.integers(1100, size=58)]],
        }
    )
    return table.mask(rng.random(table.shape) < 0.1)


def coded(outputs=2, transfer="purelin", members=2, coding=CODING, **targets):
    net = sh.Ensemble([8, 4, outputs], ["tansig", transfer], members=members, seed=0)
    net.input_scaling = coding
    net.output_scaling = TargetCoding(np.zeros(outputs), np.ones(outputs), **targets)
    return net


def numbers(net, table):
    """Return what an export takes for these rows."""
    return np.asarray(net.input_scaling.numbers(table), float)


@functools.cache
def examples():
    """Return pairs of a network and rows for it, by name."""
    rng = np.random.default_rng(0)
    x, table = rng.uniform([1, 300, -1], [5, 400, 1], (60, 3)), messy_table(rng)
    y = np.c_[x[:, 0] / x[:, 1], np.sin(2 * x[:, 2])]
    labels = np.array(HOSTILE[:3])[np.digitize(x[:, 0] + x[:, 2], [2, 4])]
    quick, stepped = {"epochs": 8, "seed": 0}, replace(CODING, features=WITH_STEP)
    several = sh.Network([3, 2], ["logsig"], seed=0)
    several.input_scaling = sh.Scaling(x.mean(axis=0), 1 / x.std(axis=0))
    return {
        "ensemble": (sh.fit(x, y, members=3, **quick), 1.3 * x[:20]),
        "classifier": (sh.fit(x, labels, hidden=[5], members=2, **quick), x[:20]),
        "messy": (coded(names=("*/", "=1+1"), log=True, ceiling=[1.5, 0.5], coding=stepped), table),
        "bounded": (coded(members=1, low=[0, -np.inf], high=[0.2, 0.1]), table),
        "angles": (coded(3, angles=(Angle(0, 360),), names=("a", "b")), table),
        "one probability": (coded(1, "logsig", 1, classes=("*/", "=1+1")), table),
        "several labels": (several, x[:20]),
    }


NAMES = "ensemble", "classifier", "messy", "bounded", "angles", "one probability", "several labels"
every_example = pytest.mark.parametrize("example", NAMES)


def required(program):
    """Return a program's path. Without it the test is skipped, unless programs are required."""
    if not (path := shutil.which(program)):
        stop = pytest.fail if os.environ.get("SHALLOWS_PROGRAMS") == "required" else pytest.skip
        stop(f"{program} is not installed")
    return path
