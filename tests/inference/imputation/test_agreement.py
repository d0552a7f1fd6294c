"""What ``pool`` refuses, and that the remedies it names work."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsError
from support.imputed import FORMULA, completed, fits_of

FIRST, SECOND = completed(2)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (SECOND, {"formula": "y ~ x + u"}, r"formulas \('y ~ x \+ u \+ g' against 'y ~ x \+ u'\)"),
        (SECOND, {"model": {"tree": (("a", "c"), ("b", "d"))}}, "trees"),
        (SECOND, {"model": {"tree": (("b", "a"), ("c", "d"))}}, "trees"),
        (SECOND, {"kind": cs.OVA}, r"kind of model \('COVA' against 'OVA'\)"),
        (SECOND.replace({"y": {"d": "c"}}), {"model": {"tree": None}}, "classes"),
        (SECOND.replace({"g": {"r": "q"}}), {}, r"levels of g \(\['p', 'q', 'r'\] against \['p', 'q'\]\)"),
        (SECOND.assign(g=pd.Categorical(SECOND["g"], list("rqp"))), {}, "levels of g"),
        (SECOND, {"model": {"parallel": True}}, "shared slopes"),
        (SECOND, {"model": {"stage_formulas": {2: "x"}}}, "formula of stage 'c vs d'"),
        (SECOND, {"cov_type": "HC0"}, "kind of covariance"),
        (SECOND, {"method": "firth"}, "method"),
        (SECOND.assign(n=2), {"model": {"freq_weights": "n"}}, "weights"),
        (SECOND.assign(x=SECOND["x"].where(SECOND.index > 9)), {}, "incomplete original"),
        (SECOND, {"model": {"subset": SECOND["u"] > -1}}, "having a subset"),
        (SECOND[10:], {}, r"number of rows \(400 against 390\)"),
    ],
)
def test_a_difference_is_named(rows, options, message):
    with pytest.raises(CovastatsError, match=f"Imputations 1 and 2 cannot be pooled: .*{message}"):
        cs.pool([*fits_of([FIRST]), *fits_of([rows], **options)])


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 2)", "bs(x, df=4)", "bs(x, knots=[50])"])
def test_transforms_must_learn_the_same(term):
    with pytest.raises(CovastatsError, match="learned other knots, centres or scales"):
        cs.pool(fits_of([FIRST, SECOND], f"y ~ {term}"))


@pytest.mark.parametrize(
    "terms",
    [
        "I(x - 40)",
        "scale(x, center=40, scale=10)",
        "poly(x, 2, raw=True)",
        "bs(x, knots=[50], lower_bound=40, upper_bound=60)",
        "x + bs(u, df=4) + scale(u):g",
    ],
)
def test_stated_transforms_and_those_of_complete_variables_are_pooled(terms):
    assert cs.pool(fits_of([FIRST, SECOND[::-1]], f"y ~ {terms}")).n_imputations == 2


def test_a_partly_known_class_must_be_in_every_set():
    tree = cs.Tree.parse("((a,b)ab,(c,d))")
    partly = [rows.assign(y=rows["y"].mask(rows.index < 20, "ab")) for rows in (FIRST, SECOND)]
    assert cs.pool(fits_of(partly, model={"tree": tree})).nobs == 400
    with pytest.raises(CovastatsError, match="labels of their rows"):
        cs.pool(fits_of([FIRST, partly[1]], model={"tree": tree}))


def test_stated_levels_let_a_set_lack_one():
    pooled = cs.pool(fits_of([FIRST, SECOND.replace({"g": {"r": "q"}})], "y ~ C(g, levels=['p', 'q', 'r'])"))
    assert pooled.params.isna().all(axis=1).tolist() == [False, False, True]


def test_the_callers_variables_must_agree():
    def fit(rows, middle):
        return cs.COVA.from_formula("y ~ I(x - middle)", rows).fit()

    with pytest.raises(CovastatsError, match="your variable 'middle'"):
        cs.pool([fit(FIRST, 1), fit(SECOND, 2)])
    assert cs.pool([fit(FIRST, 1), fit(SECOND, 1)]).n_imputations == 2


def test_arrays_are_pooled_if_their_columns_agree():
    def fit(rows, columns):
        return cs.Softmax(rows["y"], rows.assign(const=1.0)[columns]).fit()

    pooled = cs.pool([fit(rows, ["x", "const"]) for rows in (FIRST, SECOND)])
    by_formula = cs.pool(fits_of([FIRST, SECOND], "y ~ x", cs.Softmax))
    np.testing.assert_allclose(pooled.bse[::-1], by_formula.bse, rtol=1e-6)
    with pytest.raises(CovastatsError, match=r"Imputations 'one' and 'two' .* columns"):
        cs.pool({"one": fit(FIRST, ["x", "const"]), "two": fit(SECOND, ["u", "const"])})


def test_what_is_not_several_unshrunken_fits_is_refused():
    fits = fits_of([FIRST, SECOND])
    for given, message in [
        ([], "two or more"),
        (fits[:1], "two or more"),
        (fits[0], "two or more"),
        ([FIRST, SECOND], "but got DataFrame"),
        ([cs.COVA.from_formula(FORMULA, FIRST)] * 2, r"Call its fit\(\) first"),
        ([cs.pool(fits)] * 2, "Give its fits"),
        (fits_of([FIRST, SECOND], l2=1.0), "ridge penalty cannot be pooled"),
        (fits_of([FIRST, SECOND], "y ~ u", cs.LCOVA, strength=1.0), "LCOVA cannot be pooled"),
    ]:
        with pytest.raises(CovastatsError, match=message):
            cs.pool(given)
