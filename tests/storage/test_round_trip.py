"""A loaded model gives the numbers of the one that was saved, to the last bit."""

import json
import pickle
import subprocess
import sys
import warnings
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import covastats as cs
from covastats.errors import CovastatsWarning, ModelFileError, NotAvailableError
from covastats.results.results import fitted_of
from covastats.sample import sample
from covastats.storage import covariance
from support.data import survey
from support.fits import CASES, Inflated, arrays, fitted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def rows_of(case):
    """The rows of the fit, and some to predict."""
    if case not in ("arrays", "sparse"):
        return survey(), survey().head(40)
    endog, exog = arrays()
    exog = exog if case == "arrays" else sparse.csr_array(exog[:, ::2])
    return (endog, exog), exog[:40]


def outputs(results, new):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CovastatsWarning)
        # A loaded model's predictions cannot have their own degrees of freedom, and its notes say so.
        is_normal = np.isinf(results.tidy()["df"]).all()
        intervals, summary = results.get_prediction(new).summary_frame(), str(results.summary())
        return {
            "tidy": results.tidy(),
            "stages": results.stage_table(),
            "prob": results.predict(new),
            "intervals": intervals if is_normal else intervals[["estimate", "std_err"]],
            "summary": pd.DataFrame({"line": summary.split("\nNotes")[0].strip().splitlines()}),
            "notes": pd.DataFrame(
                {"note": [note for note in results.notes if "the smallest of" not in note]}
            ),
        }


def assert_same_outputs(found, expected, **tolerance):
    for name, frame in expected.items():
        pd.testing.assert_frame_equal(found[name], frame, check_exact=not tolerance, obj=name, **tolerance)


@pytest.mark.parametrize("case", CASES)
def test_same_numbers_with_and_without_rows(case, path):
    results, (data, new) = fitted(case), rows_of(case)
    results.save(path)
    text = path.read_text()
    json.loads(text, parse_constant=pytest.fail)
    loaded, expected = cs.load(path), outputs(results, new)
    assert type(loaded) is type(results)
    assert (loaded.tree, fitted_of(loaded).training, fitted_of(loaded).model) == (results.tree, None, None)
    assert_same_outputs(outputs(loaded, new), expected)
    attached = cs.load(path, data=data)
    pd.testing.assert_frame_equal(attached.predict(nonestimable="zero"), results.predict(nonestimable="zero"))
    np.testing.assert_array_equal(
        fitted_of(attached).model.structure.allowed, fitted_of(results).model.structure.allowed
    )
    np.testing.assert_array_equal(
        fitted_of(attached).model.structure.shared, fitted_of(results).model.structure.shared
    )
    loaded.save(path)
    assert path.read_text() == text


def test_new_process(path, tmp_path):
    results, new = fitted("rich"), survey().head(40)
    results.save(path)
    new.to_pickle(tmp_path / "new.pkl")
    script = (
        "import covastats as cs, pandas as pd; res = cs.load('model.json');"
        "found = res.get_prediction(pd.read_pickle('new.pkl')).summary_frame();"
        "pd.to_pickle((found, str(res.summary())), 'out.pkl')"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], cwd=tmp_path, check=True)
    intervals, summary = pd.read_pickle(tmp_path / "out.pkl")
    with pytest.warns(CovastatsWarning, match="smallest"):
        pd.testing.assert_frame_equal(
            intervals, cs.load(path).get_prediction(new).summary_frame(), check_exact=True
        )
    assert summary == str(cs.load(path).summary())


def test_leverage_and_start(path):
    results = fitted("LCOVA, moved")
    results.save(path)
    loaded = pickle.loads(pickle.dumps(cs.load(path)))
    pd.testing.assert_frame_equal(loaded.leverage, results.leverage, check_exact=True)
    assert_same_outputs(outputs(loaded.start, survey()), outputs(results.start, survey()))
    fitted("LCOVA, wide").save(path)
    with pytest.raises(NotAvailableError, match="width 2"):
        cs.load(path).cov_params()


@pytest.mark.parametrize(
    "labels",
    [
        [10, 20, 2**62],
        [-1, 2**63 - 1],
        [0.1, 1.0, 1e-300],
        [False, True],
        ["1", "01", "1.0"],
        ["<b>x</b>", "a,b (c)", "it's; Ω:1"],
        ["nan", " a_b ", "[x]\n"],
    ],
)
@pytest.mark.parametrize("kind", [cs.COVA, cs.OVA])
def test_labels_keep_their_types(kind, labels, path):
    results = kind(pd.Series(labels * 4), np.ones((4 * len(labels), 1))).fit()
    results.save(path)
    loaded = cs.load(path)
    assert [(type(c), c) for c in loaded.classes] == [(type(c), c) for c in sorted(labels)]
    assert loaded.tree == results.tree


def test_levels_that_are_not_finite(path):
    data = survey().assign(g=pd.Categorical(np.resize([-np.inf, 0.5, np.inf], 500)))
    results = cs.COVA.from_formula("y ~ g", data).fit()
    results.save(path)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    pd.testing.assert_frame_equal(cs.load(path).predict(data), results.predict(data))


@pytest.mark.parametrize("room", [1, covariance.MOST_NUMBERS])
def test_a_new_kind_of_covariance_keeps_its_settings(room, path, monkeypatch):
    monkeypatch.setattr(covariance, "MOST_NUMBERS", room)
    monkeypatch.setitem(sample.COV_TYPES, "inflated", partial(Inflated, factor=9.0))
    cs.COVA.from_formula("y ~ x", survey()).fit(cov_type="inflated").save(path)
    monkeypatch.setitem(sample.COV_TYPES, "inflated", Inflated)
    loaded = cs.load(path, survey())
    assert (loaded.cov_type, fitted_of(loaded).fit.variance.factor) == ("inflated", 9.0)
    pd.testing.assert_frame_equal(loaded.bse, 3 * fitted("HC0").bse)


def test_long_chain(path):
    results = cs.COVA(np.repeat(np.arange(1100), 2), np.ones((2200, 1))).fit()
    results.save(path)
    pd.testing.assert_frame_equal(cs.load(path).predict([[1.0]]), results.predict([[1.0]]))


def test_what_cannot_be_restored_is_refused_and_the_old_file_kept(path):
    def double(x):
        return 2 * x

    path.write_text("earlier")
    with pytest.raises(ModelFileError, match="double"):
        cs.COVA.from_formula("y ~ double(x)", survey()).fit().save(path)
    days = pd.Series([date(2020, 1, 1), date(2020, 1, 2)] * 3)
    with pytest.raises(ModelFileError, match=r"astype\(str\)"):
        cs.COVA(days, np.ones((6, 1))).fit().save(path)
    assert path.read_text() == "earlier"
    assert list(path.parent.iterdir()) == [path]


def test_size_does_not_grow_with_the_rows(path):
    sizes = []
    for copies in (1, 30):
        data = pd.concat([survey()] * copies, ignore_index=True)
        cs.COVA.from_formula("y ~ bs(x, df=4) + g", data).fit(groups="id").save(path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize("case", ["ridge", "shared factor", "quasi-separated", "OVA", "LCOVA, moved"])
def test_a_covariance_too_large_is_left_out_and_recomputed_from_rows(case, path, monkeypatch):
    monkeypatch.setattr(covariance, "MOST_NUMBERS", 1)
    results, new = fitted(case), survey().head(10).assign(only_a=0.0)
    results.save(path)
    loaded = cs.load(path)
    pd.testing.assert_frame_equal(loaded.predict(new), results.predict(new))
    pd.testing.assert_frame_equal(loaded.params, results.params)
    assert "too large to save" in " ".join(str(loaded.summary()).split())
    with pytest.raises(NotAvailableError, match="too large to save"):
        loaded.cov_params()
    with pytest.warns(CovastatsWarning, match="too large to save"):
        assert loaded.get_prediction(new).se.isna().all().all()
    assert_same_outputs(outputs(cs.load(path, survey()), new), outputs(results, new), rtol=1e-7)


def test_each_stage_keeps_its_errors_when_only_the_joint_covariance_is_too_large(path, monkeypatch):
    monkeypatch.setattr(covariance, "MOST_NUMBERS", 500)
    fitted("OVA").save(path)
    loaded = cs.load(path)
    pd.testing.assert_frame_equal(loaded.tidy(), fitted("OVA").tidy())
    with pytest.raises(NotAvailableError, match="across stages"):
        loaded.cov_params()


def test_heads_without_errors_give_that_reason_at_any_size(path, monkeypatch):
    monkeypatch.setattr(covariance, "MOST_NUMBERS", 1)
    fitted("LCOVA, wide").save(path)
    assert cs.load(path).notes == fitted("LCOVA, wide").notes


def test_the_labels_of_the_variables_in_use_are_kept(tmp_path):
    data = survey()
    data.attrs["labels"] = {"y": "Answer", "x": "Dose (mg)", "g": None, "u": "Not in the model"}
    cs.COVA.from_formula("y ~ x + g", data).fit(groups="site").save(tmp_path / "model.json")
    kept = fitted_of(cs.load(tmp_path / "model.json")).fit.variable_labels
    assert kept == {"y": "Answer", "x": "Dose (mg)"}
