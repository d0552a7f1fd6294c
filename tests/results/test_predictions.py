"""Predictions under the user's own labels: each row keeps its place, and bad rows are named."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsError, DataError, NotAvailableError
from support.data import frame, survey
from support.fits import every_model, fitted, without_rows


def test_rows_keep_their_place_and_do_not_affect_each_other():
    results, new = fitted("clusters"), survey()[:3].set_axis(["z", "y", "x"]).iloc[:, ::-1].copy()
    new.loc["y", "u"] = np.nan
    found = results.get_prediction(new)
    assert found.se.isna().all(axis=1).to_dict() == {"z": False, "y": True, "x": False}
    pd.testing.assert_frame_equal(found.se[2:], results.get_prediction(new[2:]).se)
    assert found.summary_frame()["row"].tolist() == [*"zzzzzyyyyyxxxxx"]
    assert results.get_prediction(new[1:2]).conf_int().isna().all(axis=None)
    assert results.get_prediction(new[:0]).summary_frame().empty


def test_the_most_probable_class_need_not_lie_in_the_most_probable_group():
    results = cs.COVA(list("AAAABBBCCC"), np.ones((10, 1)), tree=("A", ("B", "C"))).fit()
    found = results.get_prediction([[1.0]])
    assert found.most_probable.tolist() == ["A"]
    assert found.groups.prob["{B, C}"].item() == pytest.approx(0.6)
    assert found.groups.se["{B, C}"].item() == pytest.approx(np.sqrt(0.24 / 10))


def test_bad_requests():
    results = fitted("OVA")
    with pytest.raises(DataError, match=r"'g'.*'new'"):
        results.get_prediction(survey().assign(g="new"))
    with pytest.raises(NotAvailableError, match="no groups"):
        _ = results.get_prediction().groups
    with pytest.raises(NotAvailableError, match="rows of the fit"):
        without_rows(results).get_prediction()
    with pytest.raises(CovastatsError, match="nonestimable"):
        results.get_prediction(nonestimable="drop")
    with pytest.raises(CovastatsError, match="alpha"):
        results.get_prediction().conf_int(95)
    with pytest.raises(TypeError):
        results.get_prediction(nonestimabel="zero")


@every_model
def test_a_row_alone_equals_the_row_in_a_batch(kind):
    data = frame(400, 3)
    results = kind.from_formula("y ~ scale(x) * g + w", data).fit()
    np.testing.assert_allclose(results.predict(data.iloc[[7]]), results.predict(data).iloc[[7]], rtol=1e-13)


@every_model
def test_new_rows(kind):
    data = frame(400, 3)
    results = kind.from_formula("y ~ x + g", data).fit()
    new = pd.DataFrame({"extra": 1, "g": ["a", "b", "c"], "x": [0.5, np.nan, 1.0]}, index=list("xyz"))
    assert results.predict(new).isna().all(axis=1).to_dict() == {"x": False, "y": True, "z": False}
    with pytest.raises(DataError, match=r"(?s)(?=.*'g')(?=.*'zebra')"):
        results.predict(new.assign(g="zebra"))
    with pytest.raises(DataError, match="'x'"):
        results.predict(new.drop(columns="x"))


def test_the_most_probable_class_need_not_be_down_the_most_probable_branch():
    results = cs.COVA.from_formula(
        "y ~ 1", pd.DataFrame({"y": list("AAAABBBCCC")}), tree=("A", ("B", "C"))
    ).fit()
    np.testing.assert_allclose(results.predict().iloc[0], [0.4, 0.3, 0.3])
    assert set(results.predict_class()) == {"A"}
