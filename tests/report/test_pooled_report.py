"""The report of pooled results."""

import pytest

import covastats as cs
from covastats.report import Heading, Table
from covastats.report.model import changes
from support.documents import outline_of, pdf_text, prose
from support.imputed import completed, fits_of, slid


def headings(document):
    return [block.text for block in document.blocks if isinstance(block, Heading)]


def test_the_report_has_the_pooled_numbers_and_no_log_loss(tmp_path):
    text = pdf_text(slid().report(tmp_path / "pooled.pdf"))
    assert "5 imputations" in text
    assert "largest for “wages”, at 63%" in text
    assert "no clear evidence of an effect of" in text
    assert "1.36 2 17.5 0.28" in text
    assert "Held-out" not in text
    assert "Pseudo" not in text


@pytest.mark.parametrize(
    "options", [{"kind": cs.Softmax}, {"kind": cs.OVA}, {"groups": "school"}, {"formula": "y ~ 1 + g"}]
)
@pytest.mark.filterwarnings("ignore:The fits are identical")
def test_every_kind_has_a_report_with_or_without_its_rows(options, tmp_path):
    pooled = cs.pool(fits_of(completed(), **options))
    assert {"Checks", "Tests", "Effects", "Missing information"} <= set(headings(outline_of(pooled)))
    pooled.save(tmp_path / "pooled.json")
    assert "needs the rows of the fit" in prose(outline_of(cs.load(tmp_path / "pooled.json")))


def test_sampled_rows_keep_each_sets_imputed_values(monkeypatch):
    def effects(pooled):
        tables = [block for block in outline_of(pooled, appendix=True).blocks if isinstance(block, Table)]
        return next(table.rows for table in tables if table.caption.startswith("Average marginal"))

    monkeypatch.setattr(changes, "_MOST_ROWS", 300)
    fits = fits_of(completed())
    assert effects(cs.pool(fits)) == effects(cs.pool(fits[::-1]))
