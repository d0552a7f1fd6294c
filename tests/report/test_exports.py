"""Exported tables equal the results' own, however little of them the document shows."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsWarning
from covastats.files.writer import to_csv_text
from covastats.report import Figure, common, describe
from covastats.report.model import analysis, changes, held_out, significance
from support.data import dosed
from support.documents import prose

FORMULA = "y ~ x + z + dose"


@pytest.fixture(autouse=True)
def no_drawing():
    with mock.patch.object(Figure, "draw", lambda plot, caption: Figure('<svg viewBox="0 0 1 1"/>', caption)):
        yield


@pytest.fixture(scope="module")
def data():
    return dosed(3).assign(w=lambda rows: 1 + rows.index % 7 / 3)


def written(result, folder):
    return [path.read_text("utf-8-sig") for path in cs.write_tables(result, folder)]


def own_tables(results, rivals):
    comparison = cs.compare([results, *rivals])
    tables = [results.stage_table(), comparison.table, results.tidy(odds_ratios=True), results.anova()]
    return list(map(to_csv_text, [*tables, results.get_margeff().summary_frame()])), comparison


@pytest.mark.parametrize("weights", [{}, {"sampling_weights": "w"}])
def test_a_sampled_report_exports_all_rows_levels_and_terms(data, weights, tmp_path, monkeypatch):
    monkeypatch.setattr(held_out, "_MOST_ROWS", 500)
    monkeypatch.setattr(changes, "_MOST_ROWS", 300)
    monkeypatch.setattr(changes, "_MOST_VARIABLES", 2)
    monkeypatch.setattr(significance, "_MOST_FITS", 1)
    results = cs.COVA.from_formula(FORMULA, data, **weights).fit()
    document = describe(results)
    assert prose(document).count("drawn at random") == 2 and "these are Wald tests" in prose(document)
    stages, totals, by_stage, *others, _ = written(results, tmp_path)
    expected, comparison = own_tables(results, [cs.Softmax.from_formula(FORMULA, data, **weights)])
    assert [stages, totals, *others] == expected
    assert by_stage.startswith("stage,")
    shares = pd.read_csv(tmp_path / "table-03-held-out-log-loss.csv")["contribution"]
    np.testing.assert_allclose(shares, comparison.stages["contribution"][:2])


def test_sections_too_slow_for_the_document_are_still_exported(data, tmp_path, monkeypatch):
    monkeypatch.setattr(held_out, "_BUDGET", 1)
    monkeypatch.setattr(analysis, "_JOINT_COVARIANCE", 1)
    results = cs.OVA.from_formula(FORMULA, data).fit()
    document = describe(results)
    assert (
        cs.write_report(document, tmp_path / "a.html").read_text("utf-8").count("too slow for a report") == 3
    )
    stages, totals, _, *others, _ = written(results, tmp_path)
    assert [stages, totals, *others] == own_tables(results, [])[0]


def test_a_loaded_model_exports_a_test_of_every_term(data, tmp_path):
    results = cs.COVA.from_formula(FORMULA, data).fit()
    results.save(tmp_path / "model.json")
    (path,) = [
        path for path in cs.write_tables(cs.load(tmp_path / "model.json"), tmp_path) if "tests" in path.name
    ]
    np.testing.assert_allclose(
        pd.read_csv(path)["statistic"], [results.wald_test(term)["statistic"] for term in ("x", "z", "dose")]
    )


def test_a_held_out_loss_that_the_search_would_flatter_is_not_exported(data, tmp_path):
    cs.search_tree(cs.COVA.from_formula("y ~ x", data)).fit().save(tmp_path / "model.json")
    with pytest.warns(CovastatsWarning, match="Held-out log-loss.*cannot be repeated"):
        paths = cs.write_tables(cs.load(tmp_path / "model.json", data=data), tmp_path)
    assert not any("held-out" in path.name for path in paths)


def test_searches_comparisons_and_bounds_export_their_own_tables(data, tmp_path, monkeypatch):
    monkeypatch.setattr(common, "TABLE_ROWS", 1)
    model = cs.COVA.from_formula("y ~ z", data)
    search = cs.search_tree(model, bootstrap=3)
    assert written(search, tmp_path) == [
        to_csv_text(search.stages.join(search.support)),
        to_csv_text(search.ranking),
    ]
    comparison = cs.compare({"poor": model, "good": cs.COVA.from_formula("y ~ x", data)})
    totals, *_, stages = written(comparison, tmp_path)
    assert (totals, stages) == (to_csv_text(comparison.table), to_csv_text(comparison.stages))
    bound = cs.ova_bound(comparison.predict("good"), comparison.predict("poor"))
    assert written(bound, tmp_path) == [to_csv_text(bound.binary)]
