"""The cluster bootstrap, against the same draws refitted one by one."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import covastats as cs
from covastats.errors import CovastatsError, CovastatsWarning, NotAvailableError

TREE = ("a", ("b", "c"))
N_CLUSTERS = 12


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(N_CLUSTERS), rng.integers(25, 70, N_CLUSTERS))
    x = rng.normal(size=len(school))
    latent = x + rng.logistic(size=len(x)) + rng.normal(0, 0.4, N_CLUSTERS)[school]
    y = np.array(list("abc"))[np.digitize(latent, [-0.8, 0.8])]
    return pd.DataFrame({"y": y, "x": x, "school": school})


def bootstrap(model, draws=40, **options):
    return model.fit(groups="school", cov_type="bootstrap", draws=draws, **options)


def drawn_tables(data, draws, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(draws):
        yield pd.concat([data[data["school"] == g] for g in rng.integers(N_CLUSTERS, size=N_CLUSTERS)])


def logit(rows, event, right="x"):
    return smf.logit(f"event ~ {right}", rows.assign(event=(rows["y"] == event) * 1)).fit(disp=0).params


def test_statsmodels_agrees_across_the_stages(data):
    estimates = [
        [*logit(rows, "a"), *logit(rows[rows["y"] != "a"], "b")] for rows in drawn_tables(data, 12, seed=5)
    ]
    results = bootstrap(cs.COVA.from_formula("y ~ x", data, TREE), 12, rng=5)
    np.testing.assert_allclose(results.cov_params(), np.cov(np.transpose(estimates)), rtol=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        cs.Softmax.from_formula,
        cs.OVA.from_formula,
        lambda *given: cs.COVA.from_formula(*given, parallel=True),
    ],
)
def test_other_models_match_their_own_fits_to_the_draws(data, build):
    estimates = [build("y ~ x", rows).fit().params.T.to_numpy().ravel() for rows in drawn_tables(data, 8)]
    ours = bootstrap(build("y ~ x", data), 8).cov_params()
    np.testing.assert_allclose(ours, np.cov(np.transpose(estimates)), rtol=1e-6)


def test_counts_stand_for_repeated_rows(data):
    counts = 1 + data.index % 3
    counted = bootstrap(cs.COVA.from_formula("y ~ x", data, freq_weights=counts))
    repeated = bootstrap(cs.COVA.from_formula("y ~ x", data.loc[data.index.repeat(counts)]))
    pd.testing.assert_frame_equal(counted.tidy(), repeated.tidy())


def test_the_seed_decides_the_draws(data):
    model = cs.COVA.from_formula("y ~ x", data)
    first, again, other = (bootstrap(model, rng=seed).bse for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    from_generators = [bootstrap(model, rng=np.random.default_rng(3)).bse for _ in range(2)]
    assert from_generators[0].equals(from_generators[1])


def test_degrees_of_freedom_are_the_sandwichs_up_to_the_draws(data):
    model = cs.COVA.from_formula("y ~ x", data)
    expected = model.fit(groups="school", cov_type="cluster").tidy()["df"]
    np.testing.assert_allclose(bootstrap(model).tidy()["df"], expected)
    assert (bootstrap(model, 4).tidy()["df"] == 3).all()


def test_what_one_cluster_determines_has_no_error(data):
    results = bootstrap(cs.COVA.from_formula("y ~ x + I(school == 3)", data, TREE))
    with pytest.warns(CovastatsWarning, match="One cluster alone determines"):
        assert results.bse.isna().all(axis=1).tolist() == [False, False, True]
    assert "of 40 draws, stage 'b vs c' had coefficients that could not" in " ".join(results.notes)


def test_a_slope_beside_cluster_effects_uses_every_draw(data):
    slopes = [logit(rows, "a", "x + C(school)")["x"] for rows in drawn_tables(data, 10)]
    results = bootstrap(cs.COVA.from_formula("y ~ x + C(school)", data, TREE), 10)
    with pytest.warns(CovastatsWarning, match="One cluster alone determines"):
        errors = results.bse.iloc[:, 0]
    np.testing.assert_allclose(errors["x"], np.std(slopes, ddof=1), rtol=1e-6)
    assert errors.drop("x").isna().all()


@pytest.fixture(scope="module")
def fragile(data):
    """A dummy that separates the last stage unless school 0 is drawn."""
    rare = (data.index % 5 == 0) & ((data["y"] != "b") | (data["school"] == 0))
    return cs.COVA.from_formula("y ~ x + rare", data.assign(rare=rare * 1.0), TREE)


def test_an_infinite_draw_leaves_no_error(fragile):
    results = bootstrap(fragile, method="ml")
    with pytest.warns(CovastatsWarning, match="Some draws cannot estimate"):
        assert results.tidy()["std_err"].isna().tolist() == [False] * 5 + [True]
    assert "of 40 draws, stage 'b vs c' had infinite coefficients" in " ".join(results.notes)


def test_separated_draws_are_firths_by_default(fragile):
    results = bootstrap(fragile)
    assert results.bse.notna().all(axis=None)
    assert "of 40 draws, stage 'b vs c' was separated" in " ".join(results.notes)


@pytest.mark.parametrize("with_data", [False, True])
def test_it_is_saved_with_its_notes(fragile, with_data, tmp_path):
    results = bootstrap(fragile, rng=7)
    results.save(tmp_path / "model.json")
    rows = fragile.dataset.table
    given = {"data": pd.DataFrame({name: rows[name] for name in rows.names})} if with_data else {}
    loaded = cs.load(tmp_path / "model.json", **given)
    pd.testing.assert_frame_equal(loaded.tidy(), results.tidy())
    assert loaded.cov_type == "bootstrap" and set(results.notes) <= set(loaded.notes)


def test_it_can_be_pickled_before_its_draws(data):
    results = bootstrap(cs.COVA.from_formula("y ~ x", data))
    assert pickle.loads(pickle.dumps(results)).bse.equals(results.bse)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": None}, "cov_type='bootstrap' needs groups="),
        ({"draws": 1}, "draws must be a whole number"),
        ({"draws": 99.5}, "draws must be a whole number"),
        ({"draws": "many"}, "draws must be a whole number"),
        ({"rng": -1}, "rng must be a seed"),
        ({"cov_type": None, "draws": 99}, "needs cov_type='bootstrap'"),
    ],
)
def test_bad_options(data, options, message):
    with pytest.raises(CovastatsError, match=message):
        cs.COVA.from_formula("y ~ x", data).fit(**{"groups": "school", "cov_type": "bootstrap", **options})


def test_lcova_and_dask_are_refused_by_name(data):
    with pytest.raises(NotAvailableError, match="cov_type='bootstrap' cannot be used with LCOVA"):
        bootstrap(cs.LCOVA.from_formula("y ~ x", data))
    lazy = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
    with pytest.raises(NotAvailableError, match="cov_type='bootstrap' needs the rows in memory"):
        bootstrap(cs.COVA.from_formula("y ~ x", lazy))
