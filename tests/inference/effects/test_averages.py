"""get_margeff and get_curve."""

import pickle
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_limits

import covastats as cs
from covastats.errors import (
    AliasingWarning,
    CovastatsError,
    CovastatsWarning,
    SeparationWarning,
    TooLargeError,
)
from covastats.inference.effects import averages
from covastats.inference.effects.cases import Cases
from covastats.results.effects import EffectRequest
from covastats.results.results import fitted_of
from covastats.rows import add_up
from support.data import lacking_level, simulate, survey
from support.fits import FORMULA, MODELS, TREE, fitted, numbers, without_rows
from support.oracles import brute_errors, slope_of_predictions

pytestmark = pytest.mark.filterwarnings("error::covastats.errors.CovastatsWarning")


@pytest.mark.parametrize("model", MODELS)
def test_effects_and_errors_against_brute_force(model):
    results, data = fitted(model), survey()[:12]
    steps = [{name: data[name] + h} for name in ("x", "u", "size") for h in (1e-4, -1e-4)]
    changed = pd.concat([data.assign(**change) for change in [*steps, {"g": "p"}, {"g": "q"}, {"g": "r"}]])
    matrix = fitted_of(results).fit.columns.coordinates.shift(
        fitted_of(results).fit.encoder.encode(changed).matrix
    )

    def brute(results):
        prob = np.exp(
            fitted_of(results).fit.structure.log_class(fitted_of(results).fit.solution.coef @ matrix.T)
        )
        means = prob.reshape(5, 9, -1).mean(axis=2).T
        return np.vstack([(means[0:6:2] - means[1:6:2]) / 2e-4, means[7:] - means[6]])

    found = numbers(without_rows(results).get_margeff(data, variables=["x", "u", "size", "g"]))
    assert_allclose(found[:, 0], brute(results).ravel(), rtol=1e-5, atol=1e-8)
    assert_allclose(found[:, 1], brute_errors(results, brute, 1e-4), rtol=1e-5, atol=1e-8)
    assert_allclose(found[:, 0].reshape(-1, 5).sum(axis=1), 0, atol=1e-13)


@pytest.mark.parametrize("options", [{}, {"at": "mean"}])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_against_statsmodels(options, convert):
    y, x = simulate(300, 3, 4)
    x[:, 2] = x[:, 2] > 0
    ours = numbers(cs.Softmax(y, convert(x)).fit().get_margeff(**options))
    theirs = sm.MNLogit(y, x).fit(disp=0, tol=1e-12).get_margeff(**options)
    assert_allclose(ours[:, 0], theirs.margeff.ravel(), rtol=1e-6)
    assert_allclose(ours[:, 1], theirs.margeff_se.ravel(), rtol=1e-5)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_dummies_of_an_array_can_change_like_factors(convert):
    y, x = simulate(300, 3, 3)
    x[:, 2] = x[:, 2] > 0
    by_formula = cs.COVA.from_formula("y ~ a + b", {"y": y, "a": x[:, 1], "b": x[:, 2] > 0}).fit()
    found = cs.COVA(y, convert(x)).fit().get_margeff(dummy=True)
    assert_allclose(numbers(found), numbers(by_formula.get_margeff()), rtol=1e-7)


@pytest.mark.parametrize("kind", [cs.COVA, cs.OVA, cs.Softmax, cs.LCOVA])
@pytest.mark.parametrize("of", ["class", "stage"])
def test_one_pass_for_many_columns_equals_a_pass_for_each(kind, of):
    results = kind(*simulate(300, 3, 7)).fit(**({"strength": 10.0} if kind is cs.LCOVA else {}))
    singly = [numbers(results.get_margeff(variables=f"x{j}", of=of)) for j in range(1, 7)]
    assert_allclose(numbers(results.get_margeff(of=of)), np.vstack(singly), rtol=1e-9)


def test_batches_change_nothing_and_absurd_sizes_are_refused(monkeypatch):
    results = cs.COVA.from_formula("y ~ x + u + g", survey()).fit()
    effects, curve = numbers(results.get_margeff()), results.get_curve("g")
    monkeypatch.setattr(averages, "_COMFORTABLE", 1)
    assert_allclose(numbers(results.get_margeff()), effects)
    pd.testing.assert_frame_equal(results.get_curve("g"), curve)
    monkeypatch.setattr(averages, "_MOST", 1)
    with pytest.raises(TooLargeError):
        results.get_margeff()


def test_effects_on_stages_and_groups():
    results, data = fitted("clusters"), survey()[:10]

    def brute(results):
        up, down = (results.get_prediction(data.assign(g=level)) for level in "qp")
        return [*(up.stages.prob - down.stages.prob).mean(), *(up.groups.prob - down.groups.prob).mean()]

    between = {"g": ["p", "q"]}
    found = np.vstack(
        [
            numbers(results.get_margeff(data, variables="g", between=between, of=of, common_rows=True))
            for of in ("stage", "group")
        ]
    )
    assert_allclose(found[:, 0], brute(results))
    assert_allclose(found[:, 1], brute_errors(results, brute), rtol=1e-6)


def test_at_given_values():
    results = fitted("many-way")
    frame = results.get_margeff(at={"x": [-1, "mean"], "g": ["r", "q"]}, variables=["x", "u"]).summary_frame()
    assert sorted(set(frame["at_x"])) == pytest.approx([-1, survey()["x"].mean()])
    assert len(frame) == 4 * 2 * 5
    for (x, g), rows in frame.groupby(["at_x", "at_g"]):
        expected = results.get_margeff(survey().assign(x=x, g=g), variables=["x", "u"])
        assert_allclose(rows[["estimate", "std_err"]], numbers(expected), rtol=1e-7)


def test_typical_values_and_no_rows_at_all():
    data = survey()
    typical = {**data[["x", "u", "size"]].mean(), "g": data["g"].mode()[0]}
    expected = numbers(fitted("chain").get_margeff(typical))
    assert_allclose(numbers(fitted("chain").get_margeff(at="typical")), expected, rtol=1e-7)
    assert_allclose(numbers(without_rows(fitted("chain")).get_margeff(at=typical)), expected, rtol=1e-7)


@pytest.mark.parametrize("at", [None, "typical"])
def test_counts_equal_repeated_rows(at):
    data = survey().assign(n=lambda frame: frame["n"] - 1)
    counted = cs.COVA.from_formula(FORMULA, data, freq_weights="n").fit()
    expanded = numbers(
        cs.COVA.from_formula(FORMULA, data.loc[data.index.repeat(data["n"])]).fit().get_margeff(at=at)
    )
    assert_allclose(numbers(counted.get_margeff(at=at)), expanded, rtol=1e-6)
    incomplete = pd.concat([data[:1].assign(x=np.nan, n=5), data])
    assert_allclose(numbers(counted.get_margeff(incomplete, weights="n", at=at)), expanded, rtol=1e-6)


def test_sampling_weights_weight_the_average():
    results = cs.COVA.from_formula(FORMULA, survey(), sampling_weights="n").fit()
    repeated = survey().loc[survey().index.repeat(survey()["n"])]
    expected = numbers(results.get_margeff(repeated, weights=False))
    assert_allclose(numbers(results.get_margeff()), expected, rtol=1e-7)


def softplus(x):
    return np.logaddexp(0, x)


@pytest.mark.parametrize(
    "terms",
    [
        "bs(x, df=5)",
        "bs(x, df=4):g",
        "cr(x, df=4) - 1",
        "poly(x, 3)",
        "scale(x) * u",
        "I(x * u) + x:np.exp(x)",
        "softplus(x)",
        "np.abs(x)",
    ],
)
def test_one_effect_for_each_variable_through_its_terms(terms):
    results = cs.COVA.from_formula(f"y ~ {terms}", survey(), tree=TREE).fit()
    found = numbers(results.get_margeff(variables="x"))
    assert_allclose(found[:, 0], slope_of_predictions(results, survey(), "x"), atol=1e-8)


def test_a_spline_that_refuses_to_extrapolate():
    fits = [
        cs.COVA.from_formula(f"y ~ bs(x, df=4, extrapolation='{how}')", survey()).fit()
        for how in ("raise", "extend")
    ]
    assert_allclose(*(numbers(results.get_margeff()) for results in fits), rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "values", "slopes"),
    [
        ("np.log(size)", [1e-9, 1e-3, 1, 1e6], [1e9, 1e3, 1, 1e-6]),
        ("np.exp(-size)", [1e-17, 0, 2], [-1, -1, -np.exp(-2)]),
        ("I(size**1.5)", [0, 4], [0, 3]),
        ("I(size**2)", [0, 1e-3, 4], [0, 2e-3, 8]),
        ("np.maximum(size - 1, 0)", [0, 0.999, 1, 3], [0, 0, 0.5, 1]),
    ],
)
def test_slopes_at_awkward_values(term, values, slopes):
    data = survey()
    results = cs.COVA.from_formula(f"y ~ {term}", data).fit()
    plain = cs.COVA(data["y"], fitted_of(results).fit.encoder.encode(data).matrix).fit()
    rows = pd.DataFrame({"size": values})
    each = [
        numbers(plain.get_margeff(row))[:, 0] for row in fitted_of(results).fit.encoder.encode(rows).matrix
    ]
    for row, slope in enumerate(slopes):
        # The other rows set the scale of the first step, and have next to no weight.
        found = results.get_margeff(rows, weights=np.where(rows.index == row, 1, 1e-300))
        assert_allclose(numbers(found)[:, 0], each[row] * slope, rtol=1e-6, atol=1e-9)


def test_an_infinite_slope_is_missing():
    results = cs.COVA.from_formula("y ~ np.sqrt(size)", survey()).fit()
    with pytest.warns(CovastatsWarning, match="infinite slope"):
        assert np.isnan(numbers(results.get_margeff({"size": [0, 1]}))).all()


@pytest.mark.parametrize("term", ["I(n > 2)", "C(n > 2)", "np.floor(n / 3)"])
def test_steps_have_changes_but_no_slope(term):
    results = cs.COVA.from_formula(f"y ~ {term}", survey()).fit()
    with pytest.warns(CovastatsWarning, match="only by steps"):
        assert np.isnan(numbers(results.get_margeff())).all()
    change = results.get_margeff(between={"n": (2, 3)}).summary_frame()
    assert_allclose(change["estimate"], results.predict({"n": [2, 3]}).diff().iloc[1])
    assert set(change["level"]) == {3}
    mixed = cs.COVA.from_formula(f"y ~ n + {term}", survey()).fit()
    with pytest.warns(CovastatsWarning, match="leaves out any steps"):
        found = numbers(mixed.get_margeff())
    by_column = cs.COVA.from_formula("y ~ n + top", survey().assign(top=survey()["n"] > 2)).fit()
    assert_allclose(found, numbers(by_column.get_margeff(variables="n")), rtol=1e-6)


@pytest.mark.parametrize(("shift", "scale"), [(2000, 10), (1e4, 1), (0, 1e-8), (0, 1e6)])
def test_units_and_origins_do_not_matter(shift, scale):
    def effects(x):
        return numbers(cs.COVA.from_formula("y ~ x + I(x**2)", survey().assign(x=x)).fit().get_margeff())

    assert_allclose(effects(shift + scale * survey()["x"]) * scale, effects(survey()["x"]), rtol=1e-5)


@pytest.mark.parametrize(
    ("term", "name", "levels"),
    [
        ("C(g, Treatment('q'))", "g", "qpr"),
        ("C(g, Sum)", "g", "pqr"),
        ("C(n)", "n", [1, 2, 3]),
        ("flag", "flag", [False, True]),
    ],
)
def test_factors_change_from_their_reference(term, name, levels):
    data = survey().assign(flag=survey()["u"] > 0)
    results = cs.OVA.from_formula(f"y ~ x + {term}", data).fit()
    frame = results.get_margeff(variables=name).summary_frame()
    means = np.array([results.predict(data.assign(**{name: level})).mean() for level in levels])
    assert list(map(repr, frame["level"][::5])) == list(map(repr, levels[1:]))
    assert_allclose(frame["estimate"], (means[1:] - means[0]).ravel())


@pytest.mark.parametrize("formula", ["y ~ x + C(g)", "y ~ C(g) + x:C(g)"])
def test_a_sparse_formula(formula):
    y, x = simulate(4000, 2, 2)
    data = pd.DataFrame({"y": y, "x": x[:, 1], "g": np.arange(4000) % 45})
    results = cs.COVA.from_formula(formula, data).fit()
    assert sparse.issparse(fitted_of(results).training.dataset.matrix)
    found = results.get_margeff(between={"g": (0, 44)})
    frame = found.summary_frame().set_index("variable")
    assert_allclose(frame.loc["x", "estimate"], slope_of_predictions(results, data, "x"), rtol=1e-7)
    first, last = (results.predict(data.assign(g=level)).mean() for level in (0, 44))
    assert_allclose(frame.loc["g", "estimate"], last - first)


def missing(frame, column):
    return {tuple(row) for row in frame.loc[frame[column].isna(), ["variable", "level", "class"]].to_numpy()}


def test_exactly_the_effects_that_need_an_aliased_coefficient_are_missing():
    with pytest.warns(SeparationWarning):
        results = cs.COVA.from_formula("y ~ x + g", lacking_level()).fit()
    with pytest.warns(AliasingWarning, match=r"4 of the 20 effects.*g\[T.rare\]"):
        frame = results.get_margeff().summary_frame()
    expected = {(*change, label) for change in [("x", None), ("g", "rare")] for label in "de"}
    assert missing(frame, "estimate") == missing(frame, "std_err") == expected
    assert np.isfinite(numbers(results.get_margeff(at={"g": "p"}, variables="x"))).all()


def test_a_repeated_column_has_no_effect_of_its_own():
    y, x = simulate(300, 3, 4)
    with pytest.warns(AliasingWarning):
        found = numbers(cs.COVA(y, np.column_stack([x, 2 * x[:, 3]])).fit().get_margeff())
    assert_allclose(found[:6], numbers(cs.COVA(y, x).fit().get_margeff())[:6], rtol=1e-7)
    assert np.isnan(found[6:]).all()


def test_errors_that_need_an_infinite_coefficient_are_missing():
    with pytest.warns(SeparationWarning):
        results = cs.COVA.from_formula("y ~ x + g", lacking_level()).fit(method="ml")
    with pytest.warns(SeparationWarning, match="infinite coefficient"):
        frame = results.get_margeff(nonestimable="zero").summary_frame()
    assert frame["estimate"].notna().all()
    assert missing(frame, "std_err") == {
        (*change, label) for change in [("x", None), ("g", "rare")] for label in "cde"
    }


def test_a_variable_outside_a_path_has_no_effect_on_it():
    frame = fitted("stage formulas").get_margeff(variables="size").summary_frame()
    assert (frame[["estimate", "std_err"]] == 0).all(axis=1).tolist() == [True, False, False, False, False]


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


@pytest.mark.parametrize(("name", "values"), [("u", [-1.0, 2.0]), ("g", ["p", "q", "r"])])
def test_curves_average_predictions(name, values):
    results, data = fitted("OVA"), survey()[:8]

    def brute(results):
        rows = pd.concat([data.assign(**{name: value}) for value in values])
        return results.predict(rows).to_numpy().reshape(len(values), 8, 5).mean(axis=1)

    curve = results.get_curve(name, values, data=data)
    assert " ".join(curve) == "variable value class estimate std_err conf_low conf_high"
    assert_allclose(curve["estimate"], brute(results).ravel())
    assert_allclose(curve["std_err"], brute_errors(results, brute), rtol=1e-6)


def test_a_curve_at_typical_values_is_a_prediction():
    results, data = fitted("many-way"), survey()
    curve = results.get_curve("x", at="typical")
    assert (curve["value"].min(), curve["value"].max()) == (data["x"].min(), data["x"].max())
    assert "at their means" in curve.attrs["description"]
    rows = pd.DataFrame(
        {"x": curve["value"].unique(), **data[["u", "size"]].mean(), "g": data["g"].mode()[0]}
    )
    assert_allclose(curve.iloc[:, 3:], results.get_prediction(rows).summary_frame().iloc[:, 2:], rtol=1e-8)


@dataclass
class Partitions:
    parts: list

    def total(self, work, width=1):
        return add_up([part.total(pickle.loads(pickle.dumps(work)), width) for part in self.parts])


def test_sums_over_partitions_give_the_same_effects(monkeypatch):
    results, loaded = fitted("many-way"), without_rows(fitted("many-way"))
    parts = [
        Cases.of_table(fitted_of(results).fit.encoder, rows)
        for rows in (survey()[:200], survey()[:0], survey()[200:])
    ]
    expected = {at: numbers(results.get_margeff(at=at)) for at in (None, "typical")}
    monkeypatch.setattr(EffectRequest, "source", Partitions(parts))
    for at, whole in expected.items():
        assert_allclose(numbers(loaded.get_margeff(at=at)), whole, rtol=1e-7)


def test_memory_does_not_grow_with_the_rows():
    y, x = simulate(500_000, 4, 5)
    results = cs.COVA(y[:2000], x[:2000]).fit()
    results.get_margeff()
    halves = [numbers(results.get_margeff(half))[:, 0] for half in np.split(x[:20_000], 2)]
    assert_allclose(numbers(results.get_margeff(x[:20_000]))[:, 0], np.mean(halves, axis=0))
    tracemalloc.start()
    try:
        with threadpool_limits(1):
            results.get_margeff(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes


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
        ({"weights": "n"}, "rows of data"),
        ({"nonestimable": None}, "nonestimable"),
        ({"data": survey().assign(x=np.nan)}, "no row to average"),
        ({"data": survey().assign(n=-1), "weights": "n"}, "negative"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(CovastatsError, match=message):
        fitted("chain").get_margeff(**options)


def test_the_plots_draw_real_results():
    from matplotlib.figure import Figure

    results = fitted("many-way")
    assert len(cs.plots.probabilities(results, "x", ax=Figure().add_subplot()).collections) == 5
    for draw, *variable in [
        (cs.plots.probabilities, "g"),
        (cs.plots.marginal_effects,),
        (cs.plots.effect_by_stage, "u"),
        (cs.plots.effect_by_stage, "g"),
    ]:
        assert draw(results, *variable, ax=Figure().add_subplot()).has_data()
