"""The coefficients' table, and the sentence on the clearest slope."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import covastats as cs
from covastats.report.model import coefficients
from covastats.report.model.analysis import analysis_of
from support.data import dosed
from support.documents import outline_of


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_clearest_slope_owes_nothing_to_the_reference_class(n_classes):
    data, texts = dosed(n_classes), set()
    for first in reversed(range(n_classes)):
        order = np.roll(range(n_classes), -first)
        results = cs.Softmax.from_formula("y ~ x", data.assign(y=pd.Categorical(data["y"], order))).fit()
        texts |= set(coefficients.slope_findings(analysis_of(results)))
    (text,) = texts
    assert f"“{n_classes - 1} vs 0” by {np.exp(abs(results.params.loc['x'].iloc[-1])):.2f} " in text


def test_the_clearest_slope_between_two_other_classes_has_statsmodels_interval():
    data = dosed(3)
    results = cs.Softmax.from_formula("y ~ x", data.assign(y=pd.Categorical(data["y"], [1, 0, 2]))).fit()
    low, high = np.exp(smf.mnlogit("y ~ x", data).fit(disp=0).conf_int().iloc[-1])
    (text,) = coefficients.slope_findings(analysis_of(results))
    assert f"(95% interval {low:.2f} to {high:.2f})" in text


def test_a_small_coefficient_and_its_odds_ratio_keep_their_digits():
    results = cs.COVA.from_formula("y ~ x + z", dosed(2).assign(x=lambda rows: 1e4 * rows["x"])).fit()
    (table,) = [
        block
        for block in outline_of(results, appendix=True).blocks
        if "Odds ratio" in getattr(block, "header", ())
    ]
    cells = [float(cell.replace("−", "-")) for cell in table.rows[1][1:6]]
    own = results.tidy().iloc[1]
    np.testing.assert_allclose(
        cells[:4], list(own[["estimate", "std_err", "conf_low", "conf_high"]]), rtol=5e-3
    )
    assert cells[4] - 1 == pytest.approx(own["estimate"], rel=0.05)
