"""Pooled results in a model file."""

import json

import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsWarning, DataError, ModelFileError, NotAvailableError
from support.documents import forge, saved_text
from support.imputed import completed, fits_of


@pytest.mark.parametrize("options", [{}, {"kind": cs.OVA}, {"groups": "school"}], ids=["tree", "OVA", "CR2"])
@pytest.mark.filterwarnings("ignore:A saved model holds nothing by")
def test_pooled_results_load_as_they_were(options, tmp_path):
    sets = completed()
    pooled = cs.pool(fits_of(sets, **options))
    pooled.save(tmp_path / "pooled.json")
    loaded = cs.load(tmp_path / "pooled.json")
    assert isinstance(loaded, cs.PooledResults)
    pd.testing.assert_frame_equal(loaded.tidy(), pooled.tidy())
    pd.testing.assert_frame_equal(loaded.cov_params(), pooled.cov_params())
    pd.testing.assert_frame_equal(loaded.get_prediction(sets[0]).se, pooled.get_prediction(sets[0]).se)
    with pytest.raises(NotAvailableError, match="data="):
        loaded.get_margeff()
    full = cs.load(tmp_path / "pooled.json", data=sets)
    pd.testing.assert_frame_equal(full.get_margeff().summary_frame(), pooled.get_margeff().summary_frame())
    pd.testing.assert_frame_equal(full.anova(), pooled.anova())


def test_each_set_may_have_a_subset_of_its_own(tmp_path):
    sets, design = completed(), cs.SurveyDesign(psu="school")
    subsets = [rows["x"] > 49 for rows in sets]
    pooled = cs.pool(
        cs.COVA.from_formula("y ~ u", rows, survey=design, subset=subset).fit()
        for rows, subset in zip(sets, subsets, strict=True)
    )
    assert pooled.nobs == sum(map(sum, subsets)) / len(sets)
    assert any(note.startswith("The sets have") for note in pooled.notes)
    pooled.save(tmp_path / "pooled.json")
    loaded = cs.load(tmp_path / "pooled.json", data=sets, subset=subsets)
    pd.testing.assert_frame_equal(loaded.get_margeff().summary_frame(), pooled.get_margeff().summary_frame())


def test_a_warning_that_every_set_gives_is_given_once(tmp_path):
    sets = completed()
    cs.pool(fits_of(sets, groups="school")).save(tmp_path / "pooled.json")
    with pytest.warns(CovastatsWarning, match="holds nothing by") as caught:
        cs.load(tmp_path / "pooled.json").get_prediction(sets[0]).conf_int()
    assert len(caught) == 1


def test_the_data_must_be_the_sets_in_order(tmp_path):
    sets = completed()
    cs.pool(fits_of(sets)).save(tmp_path / "pooled.json")
    for data, message in [
        (sets[0], "a list of the 4"),
        (sets[:3], "a list of the 4"),
        (sets[::-1], "Imputation 1: "),
    ]:
        with pytest.raises(DataError, match=message):
            cs.load(tmp_path / "pooled.json", data=data)


def test_a_file_whose_fits_cannot_be_pooled_is_damaged(tmp_path):
    document = json.loads(saved_text(cs.pool(fits_of(completed()))))
    first, other = (
        document["model"]["imputations"][0],
        json.loads(saved_text(fits_of(completed(1), "y ~ u")[0])),
    )
    for models in ([first], [first, other["model"]]):
        with pytest.raises(ModelFileError, match="damaged"):
            cs.load(forge(tmp_path / "forged.json", {**document, "model": {"imputations": models}}))
