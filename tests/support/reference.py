"""The fits that R made of eight data sets, each beside ours for the same request."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from support.fits import quietly

REFERENCE = Path(__file__).parents[1] / "reference"


@cache
def case(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


def table(name):
    return pd.read_csv(REFERENCE / f"{name}.csv")


@dataclass(frozen=True)
class Reference:
    """One fit of one case: what R found, and our results for the same request."""

    name: str
    position: int

    @property
    def case(self):
        return case(self.name)

    @property
    def expected(self):
        return self.case["fits"][self.position]

    @property
    def newdata(self):
        return pd.DataFrame(self.case["newdata"])

    @property
    def results(self):
        return _fit(self)


@cache
def _fit(reference):
    spec, expected = reference.case, reference.expected
    kind = {"tree": cs.COVA, "parallel": cs.COVA, "ova": cs.OVA, "multinomial": cs.Softmax}[expected["model"]]
    shape = {"tree": expected["tree"], "parallel": expected["model"] == "parallel"} if kind is cs.COVA else {}
    model = kind.from_formula(spec["formula"], table(reference.name), freq_weights=spec["weights"], **shape)
    groups = spec["cluster"] if expected["cov_type"] == "cluster" else None
    return quietly(model, method=expected["estimator"], cov_type=expected["cov_type"], groups=groups)


def references(having=None):
    """Parameters for every reference fit, or for those in which R gives the key ``having``."""
    return [
        pytest.param(Reference(path.stem, position), id=f"{path.stem}-{position}-{fit['model']}")
        for path in sorted(REFERENCE.glob("*.json"))
        for position, fit in enumerate(case(path.stem)["fits"])
        if having is None or fit[having] is not None
    ]


def assert_matches(ours, theirs, rtol=1e-6, atol=1e-8):
    """Equal to the references' stated tolerance; R's null is NaN."""
    np.testing.assert_allclose(
        np.asarray(ours, dtype=float), np.array(theirs, dtype=float), rtol=rtol, atol=atol
    )
