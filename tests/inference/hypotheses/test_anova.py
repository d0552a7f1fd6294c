"""Type II tests against R, statsmodels and direct maximisation."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsError, NotAvailableError
from covastats.results.results import fitted_of
from support.data import frame, simulate, survey
from support.fits import quietly
from support.imputed import completed, fits_of
from support.oracles import firth_maximum
from support.reference import Reference, assert_matches, references, table


@pytest.mark.parametrize("reference", references("lr_tests"))
def test_matches_r(reference):
    results = reference.results
    ours = results.anova()
    assert list(ours.columns) == ["term", "stage", "statistic", "df", "pvalue", "test"]
    assert set(ours["term"]) == {test["term"] for test in reference.expected["lr_tests"]}
    for test in reference.expected["lr_tests"]:
        rows = ours[(ours["term"] == test["term"]) & (ours["test"] == "likelihood ratio")]
        theirs = [*(test["stages"] or []), *([test["total"]] if test["total"] else [])]
        assert_matches(
            rows[["statistic", "df", "pvalue"]], [[t["statistic"], t["df"], t["p"]] for t in theirs]
        )


def test_a_variable_is_tested_against_the_model_without_it():
    def fit(formula):
        return cs.COVA.from_formula(formula, survey()).fit()

    whole = fit("y ~ x * g + I(x**2) + u")
    totals = whole.anova("variable").query("stage == 'total'").set_index("variable")
    for name, rest in {"x": "g + u", "g": "x + I(x**2) + u", "u": "x * g + I(x**2)"}.items():
        expected = whole.lr_test(fit(f"y ~ {rest}"))
        assert_matches(totals.loc[name, ["statistic", "df"]], expected[["statistic", "df"]])
    with pytest.raises(CovastatsError, match="by must be"):
        whole.anova("column")


@pytest.mark.parametrize("pooled", [False, True])
def test_under_a_sandwich_a_variable_has_the_wald_test_of_its_terms(pooled):
    fits = fits_of(completed(), "y ~ x * u + g", cov_type="HC0")
    results = cs.pool(fits) if pooled else fits[0]
    ours = results.anova("variable").query("variable == 'x'")[["statistic", "df", "pvalue"]]
    theirs = [results.wald_test(["x", "x:u"], stages=stage)[list(ours)] for stage in (0, 1, 2, None)]
    assert_matches(ours, theirs)


def test_a_firth_stage_keeps_the_tested_columns_in_its_penalty():
    data = frame(60, 2)
    data.loc[data["g"] == "c", "y"] = 0
    results = quietly(cs.COVA.from_formula("y ~ x + g", data))
    x, y = fitted_of(results).model.dataset.matrix, (data["y"] == 0).to_numpy()
    ours = results.anova().query("stage != 'total'").set_index("term")
    assert set(ours["test"]) == {"penalised likelihood ratio"}
    for term, spec in fitted_of(results).fit.encoder.terms.items():
        span = np.delete(np.eye(4), spec.columns, axis=1)
        assert_matches(ours.loc[term, "statistic"], 2 * (firth_maximum(x, y) - firth_maximum(x, y, span)))


def test_a_sandwich_gives_wald_tests():
    results = cs.COVA.from_formula("y ~ x * g", frame(600, 3)).fit(cov_type="HC0")
    ours = results.anova().set_index(["term", "stage"])
    assert set(ours["test"]) == {"Wald"}
    coef, cov = results.params.T.stack(), results.cov_params()

    def wald(names, stages):
        keys = [key for key in coef.index if key[1] in names and key[0] in stages]
        return coef[keys] @ np.linalg.solve(cov.loc[keys, keys], coef[keys])

    above = ["x:g[T.b]", "x:g[T.c]"]
    for stage, stages in {"total": results.params.columns, "1 vs 2": ["1 vs 2"]}.items():
        assert_matches(ours.loc[("x:g", stage), "statistic"], wald(above, stages))
        assert_matches(ours.loc[("x", stage), "statistic"], wald(["x", *above], stages) - wald(above, stages))
        assert ours.loc[("x", stage), "df"] == len(stages)


@pytest.mark.parametrize("options", [{}, {"method": "firth"}, {"cov_type": "HC0"}])
@pytest.mark.parametrize("parallel", [False, True, ["w"]])
def test_a_column_that_stands_in_for_another_leaves_nothing_to_test(options, parallel):
    data = frame(300, 3).assign(twin=lambda d: 1e6 * d["x"] + 3, b=lambda d: 1.0 * (d["g"] == "b"))
    ours = cs.COVA.from_formula("y ~ x + twin + w + g + b", data, parallel=parallel).fit(**options).anova()
    totals = ours.query("stage == 'total'").set_index("term")
    assert totals.loc[["x", "twin", "b"], "df"].tolist() == [0, 0, 0]
    assert totals.loc[["x", "twin", "b"], "pvalue"].isna().all()
    data["c"] = 1.0 * (data["g"] == "c")
    plain = cs.COVA.from_formula("y ~ x + w + b + c", data, parallel=parallel).fit(**options).anova()
    expected = plain.query("stage == 'total'").set_index("term").loc[["w", "c"], ["statistic", "df"]]
    assert_matches(totals.loc[["w", "g"], ["statistic", "df"]], expected)


@pytest.mark.parametrize("options", [{}, {"method": "firth"}, {"cov_type": "HC0"}])
@pytest.mark.parametrize("kind", [cs.COVA, cs.Softmax])
def test_indifferent_to_units_and_collinearity(kind, options):
    data = frame(400, 3).assign(year=lambda d: 2000.0 + d["id"] % 6, tiny=lambda d: 1e-8 * d["x"])
    raw = kind.from_formula("y ~ tiny + I(w + 1e6) + year + I(year**2)", data).fit(**options).anova()
    calm = kind.from_formula("y ~ x + w + I(year - 2002) + I((year - 2002)**2)", data).fit(**options).anova()
    same = raw["term"] != "year"
    assert_matches(raw.loc[same, ["statistic", "df"]], calm.loc[same, ["statistic", "df"]], atol=1e-6)


def test_stage_formulas_are_respected():
    data = frame(400, 3)
    ours = cs.COVA.from_formula("y ~ x + g", data, stage_formulas={1: "x + w"}).fit().anova()
    by_term = ours.groupby("term")["stage"].apply(list).to_dict()
    assert by_term["g"] == ["0 vs {1, 2}", "total"] and by_term["w"] == ["1 vs 2", "total"]
    alone = cs.COVA.from_formula("y ~ x + w", data[data["y"] > 0]).fit().anova()
    assert_matches(ours.query("stage == '1 vs 2'")["statistic"], alone.query("stage != 'total'")["statistic"])


def test_large_fits_match_refitting():
    y, x = simulate(20_000, 3, 30, strength=3)
    full = cs.COVA(y, x).fit()
    totals = full.anova().query("stage == 'total'")["statistic"].to_numpy()
    for column in (1, 29):
        assert_matches(totals[column - 1], 2 * (full.llf - cs.COVA(y, np.delete(x, column, 1)).fit().llf))


def test_what_cannot_be_tested_says_so():
    data = frame(300, 3).assign(few=lambda d: d["id"] % 3)
    last = cs.COVA.from_formula("y ~ g", data).fit(groups="few").anova().iloc[-1]
    assert (last["test"], last["df"]) == ("none (too few clusters)", 4) and pd.isna(last["pvalue"])
    case = Reference("ornstein", 0)
    model = cs.COVA.from_formula(case.case["formula"], table("ornstein"), case.expected["tree"])
    tests = quietly(model, method="ml", cov_type="HC0").anova()["test"].tolist()
    assert tests == ["none (infinite coefficient)", "Wald", "none (infinite coefficient)", *["Wald"] * 3]
    with pytest.raises(NotAvailableError, match="ridge"):
        model.fit(l2=1.0).anova()
    assert cs.COVA.from_formula("y ~ 1", data).fit().anova().empty
