"""The tables and text of effects, and the requests that are refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import CovastatsError
from support.data import survey
from support.fits import FORMULA, fitted

pytestmark = pytest.mark.filterwarnings("error::covastats.errors.CovastatsWarning")


def test_the_table_and_its_text():
    effects = fitted("chain").get_margeff()
    frame = effects.summary_frame(0.1)
    assert " ".join(frame) == "variable level class estimate std_err statistic pvalue conf_low conf_high"
    assert_allclose(frame["conf_high"] - frame["estimate"], 1.6448536 * frame["std_err"])
    assert "averaged over the rows. Changes are from g = p." in repr(effects)
    shrunken = cs.COVA.from_formula(FORMULA, survey()).fit(l2=1.0).get_margeff()
    assert shrunken.summary_frame()["pvalue"].isna().all()
    assert "pvalue" in effects.summary()
    assert "pvalue" not in shrunken.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "np.log(size)"}, "not terms"),
        ({"variables": []}, "one value or a flat list"),
        ({"at": {"age": 1}}, "no variable 'age'"),
        ({"at": {"g": "z"}}, "'g' has the value 'z'"),
        ({"at": {"x": "high"}}, "finite numbers"),
        ({"at": {"x": np.nan}}, "finite numbers"),
        ({"at": {"size": -1}}, r"np.log\(size\)"),
        ({"at": "median"}, "at must be"),
        ({"of": "node"}, "of must be"),
        ({"between": {"x": 1}}, "two or more values"),
        ({"between": (1, 2)}, "must be a dict"),
        ({"comparison": "risk"}, "comparison must be"),
        ({"comparison": "ratio", "variables": ["g", "x"]}, "'x' is numeric.*between="),
        ({"comparison": "odds_ratio", "scores": range(5)}, "has no odds"),
        ({"comparison": "ratio", "scores": range(-1, 4)}, "zero or more"),
        ({"scores": range(5), "of": "stage"}, "scores belong to the classes"),
        ({"scores": range(4)}, "one finite number for each class"),
        ({"weights": "n"}, "rows of data"),
        ({"nonestimable": None}, "nonestimable"),
        ({"data": survey().assign(x=np.nan)}, "no row to average"),
        ({"data": survey().assign(n=-1), "weights": "n"}, "negative"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(CovastatsError, match=message):
        fitted("chain").get_margeff(**options)


def test_a_variable_named_risk_cannot_overwrite_a_column():
    results = cs.COVA.from_formula("y ~ x + risk", survey().rename(columns={"u": "risk"})).fit()
    with pytest.raises(CovastatsError, match="Rename the variable 'risk'"):
        results.decompose_effect("x", at={"risk": [0, 1]})
