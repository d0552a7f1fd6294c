"""The report's sections on random intercepts and on an unobserved variable."""

import pytest

import covastats as cs
from covastats.errors import CovastatsError
from covastats.report import Heading, Table
from support.documents import outline_of, prose
from support.mixed import grouped, reference_fit

DATA = grouped(30, 6)


def headings(document):
    return [block.text for block in document.blocks if isinstance(block, Heading)]


def test_the_groups_have_a_finding_and_every_table_says_how_it_treats_them():
    res = cs.COVA.from_formula("y ~ x + (1 | g)", DATA, random="shared").fit()
    document, sd = outline_of(res, appendix=True), res.variance_components["sd"][0]
    assert "Differences between groups" in headings(document)
    assert f"have a standard deviation of {sd:.2f}" in prose(document)
    said = {
        table.caption: " ".join([table.caption, *table.notes])
        for table in document.blocks
        if isinstance(table, Table)
    }
    for start, words in {
        "Odds ratios": "conditional on",
        "Coefficients": "conditional on",
        "The change in": "averaged over",
        "Average marginal": "averaged over",
    }.items():
        (text,) = (text for caption, text in said.items() if caption.startswith(start))
        assert f"{words} the intercepts" in text


def test_a_loaded_model_has_its_correlations_and_exports_its_groups(tmp_path):
    res = reference_fit("socatt", "correlated")
    res.save(tmp_path / "model.json")
    loaded = cs.load(tmp_path / "model.json")
    tables = [block for block in outline_of(loaded).blocks if isinstance(block, Table)]
    assert any(table.caption.startswith("Correlations") and table.rows[0][2] == "0.87" for table in tables)
    assert sum("random" in path.name for path in cs.write_tables(loaded, tmp_path)) == 2


def test_sensitivity_says_whether_a_conclusion_changes():
    res = cs.COVA.from_formula("y ~ x", DATA).fit()
    assert not any("Sensitivity" in text for text in headings(outline_of(res)))
    assert "stay the same in every stage" in prose(
        outline_of(res, sensitivity=cs.sensitivity(res, "x", sd=[0, 0.1]))
    )
    assert "change in “a vs b or c”" in prose(
        outline_of(res, sensitivity=cs.sensitivity(res, "x", sd=[0, 2], corr=0.6))
    )
    with pytest.raises(CovastatsError, match="another fit"):
        outline_of(res, sensitivity=cs.sensitivity(cs.COVA.from_formula("y ~ x", DATA[1:]).fit(), "x", sd=0))
