"""The reports of a search and of a comparison."""

import pandas as pd
import pytest

import covastats as cs
from support.data import HOSTILE, simulate
from support.documents import pdf_text

Y, X = simulate(500, 6, 3, strength=2.0)


@pytest.mark.parametrize("suffix", ["html", "pdf"])
def test_reports_show_labels_as_typed(tmp_path, suffix):
    labels = HOSTILE[:6]
    model = cs.COVA(pd.Series(Y).map(dict(enumerate(labels))), X)
    found = cs.search_tree(model, bootstrap=2)
    compared = cs.compare({"<b>x</b>": found, 2: model}, cv=2)
    for result in (found, compared):
        result.report(path := tmp_path / f"report.{suffix}")
        content = path.read_bytes()
        assert "<b>x</b>" in repr(result)
        if suffix == "pdf":
            assert [label for label in labels if label not in pdf_text(path)] == []
        else:
            assert b"&lt;b&gt;x&lt;/b&gt;" in content and b"<b>x</b>" not in content


@pytest.mark.parametrize("kind", [cs.COVA, cs.LCOVA])
def test_the_report_of_a_fit_on_a_searched_tree_owns_up(tmp_path, kind):
    tree = cs.search_tree(cs.COVA(Y % 3, X)).tree
    kind(Y % 3, X, tree).fit().report(path := tmp_path / "fit.pdf")
    assert "ignore that search" in pdf_text(path)
