"""Fitted models of every kind, and what it means for two results to agree."""

import warnings
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import covastats as cs
from covastats.errors import SeparationWarning
from covastats.results.results import Results, fitted_of
from covastats.sample.sandwich import Robust
from support.data import simulate, survey

FORMULA = "y ~ x * g + I(x**2) + u + np.log(size)"
TREE = ({"low": ("a", "b")}, {"high": ("c", "d", "e")})
BINARY = "(a,((b,c)inner,(d,e))rest)"
TOLERANCE = {"rtol": 1e-8, "atol": 1e-10}


def quietly(model, **options):
    """The fit, without a warning of separation."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SeparationWarning)
        return model.fit(**options)


def arrays():
    """The survey as ``endog`` and ``exog``, with gaps in the second column."""
    data = survey()
    return data["y"].to_numpy(), np.column_stack([np.ones(len(data)), data["holed"], data["year"]])


def _recipe(kind, formula, fit=None, **options):
    return lambda: quietly(kind.from_formula(formula, survey(), **options), **(fit or {}))


_RICH = "part ~ bs(x, df=4) + g + scale(holed) + only_a"
# One formula, on rows that give no trouble, in every structure.
MODELS = {
    "chain": _recipe(cs.COVA, FORMULA),
    "many-way": _recipe(cs.COVA, FORMULA, tree=TREE),
    "clusters": _recipe(cs.COVA, FORMULA, {"groups": "id"}, tree=TREE),
    "parallel": _recipe(cs.COVA, FORMULA, parallel=["u"]),
    "stage formulas": _recipe(cs.COVA, FORMULA, stage_formulas={0: "x", 2: "u"}),
    "OVA": _recipe(cs.OVA, FORMULA),
    "Softmax": _recipe(cs.Softmax, FORMULA),
    "LCOVA": _recipe(cs.LCOVA, FORMULA, {"strength": 20.0}, tree=TREE),
}
# Those, and every other option and kind of trouble.
CASES = MODELS | {
    "nearly dependent": _recipe(cs.COVA, "y ~ x * g + year + I(year**2)", tree=TREE),
    "no intercept": _recipe(cs.COVA, "y ~ 0 + x"),
    "shared factor": _recipe(cs.COVA, "y ~ x + g", parallel=["g"]),
    "shared, separated": _recipe(cs.COVA, "y ~ x + only_a", {"method": "ml"}, parallel=True),
    "gaps in one stage": _recipe(
        cs.COVA, "y ~ x", tree=BINARY, stage_formulas={"inner": "g + holed", 0: "1"}
    ),
    "rich": _recipe(cs.COVA, _RICH, {"groups": "site"}, tree=BINARY, freq_weights="count"),
    "quasi-separated": _recipe(cs.COVA, "y ~ x + only_a", {"method": "ml"}),
    "separated": _recipe(cs.COVA, "y ~ tell", {"method": "ml"}),
    "firth": _recipe(cs.COVA, "y ~ x", {"method": "firth"}, tree=TREE),
    "searched": _recipe(cs.COVA, "y ~ x", tree=cs.Tree.parse(BINARY).as_searched()),
    "HC0": _recipe(cs.COVA, "y ~ x", {"cov_type": "HC0"}),
    "sampled": _recipe(cs.Softmax, "y ~ x + g", sampling_weights="size"),
    "ridge": _recipe(cs.COVA, "y ~ x + year", {"l2": 3.0}, tree=TREE),
    "chosen ridge": _recipe(cs.Softmax, "y ~ x", {"l2": "cv"}),
    "computed response": _recipe(cs.Softmax, "I(x > 0) ~ g"),
    "OVA, clustered": _recipe(cs.OVA, "y ~ x", {"groups": "id"}),
    "LCOVA, tuned": _recipe(cs.LCOVA, "y ~ x"),
    "LCOVA, moved": _recipe(cs.LCOVA, "part ~ x", {"strength": {0: 5.0}, "groups": "id"}, tree=BINARY),
    "LCOVA, wide": _recipe(cs.LCOVA, "y ~ x", {"strength": 10.0}, width=2),
    "arrays": lambda: cs.COVA(*arrays()).fit(),
    "sparse": lambda: cs.OVA(arrays()[0], sparse.csr_array(arrays()[1][:, ::2])).fit(l2=1.0),
}
every_model = pytest.mark.parametrize("kind", [cs.COVA, cs.OVA, cs.Softmax])


@cache
def fitted(case):
    """One of ``CASES``, fitted to ``survey()``."""
    return CASES[case]()


def with_coef(results, coef):
    """The same results with other working coefficients."""
    whole = fitted_of(results)
    fit = whole.fit
    fits = [
        replace(own, coef=coef[part])
        for own, part in zip(fit.solution.fits, fit.structure.vectors, strict=True)
    ]
    return Results(replace(whole, fit=replace(fit, solution=replace(fit.solution, fits=tuple(fits)))))


def without_rows(results):
    """As loaded from a file."""
    return Results(replace(fitted_of(results), training=None, model=None))


def errors_of_a_fit(seed):
    """Here, rather than in a test module, so that other processes can import it."""
    return cs.COVA(*simulate(20_000, 4, 6, seed)).fit().bse.to_numpy()


@dataclass(frozen=True)
class Inflated(Robust):
    """A kind of covariance that the package has never heard of, with a setting of its own."""

    factor: float = 4.0
    name = "inflated"
    notes = ("The sandwich is inflated.",)

    def covariances(self, equations):
        return [self.factor * matrix for matrix in super().covariances(equations)]


def numbers(table):
    """The estimates and errors of effects or of a curve, as two columns."""
    frame = table.summary_frame() if hasattr(table, "summary_frame") else table
    return frame[["estimate", "std_err"]].to_numpy()


def assert_same_table(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, check_index_type=False, check_column_type=False, **TOLERANCE)


def assert_same_estimates(ours, theirs):
    """The numbers alone, whatever their labels."""
    np.testing.assert_allclose(ours.params, theirs.params, **TOLERANCE)
    np.testing.assert_allclose(ours.bse, theirs.bse, **TOLERANCE)
    np.testing.assert_allclose(ours.llf, theirs.llf, rtol=1e-10)


def assert_same_fit(ours, theirs):
    """The numbers, their labels, the notes, and the account of the rows."""
    assert_same_estimates(ours, theirs)
    assert_same_table(ours.params, theirs.params)
    assert (ours.classes, ours.nobs, ours.notes) == (theirs.classes, theirs.nobs, theirs.notes)
    our_sample, their_sample = (fitted_of(results).fit.sample for results in (ours, theirs))
    for field in ("n_rows", "n_dropped", "n_zero_weight", "missing", "cluster_name", "n_clusters"):
        assert getattr(our_sample, field) == getattr(their_sample, field), field


def assert_same_audit(ours, theirs, bins_atol=1e-10):
    """``bins_atol`` is for bins of one outcome, whose error is the square root of a rounding error."""
    assert (ours.tree, ours.nobs) == (theirs.tree, theirs.nobs)
    np.testing.assert_allclose([ours.total, ours.std_err], [theirs.total, theirs.std_err], **TOLERANCE)
    pd.testing.assert_frame_equal(ours.stages, theirs.stages, **TOLERANCE)
    pd.testing.assert_frame_equal(ours.calibration, theirs.calibration, rtol=1e-8, atol=bins_atol)
    pd.testing.assert_frame_equal(ours.confidence, theirs.confidence, rtol=1e-8, atol=bins_atol)
