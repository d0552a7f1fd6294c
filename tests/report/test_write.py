"""From any results to one document, written whole or not at all."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import covastats as cs
from covastats import write_report
from covastats.errors import CovastatsError
from covastats.formatting import with_error
from covastats.report import Document, Paragraph, describe
from support.data import HOSTILE, last_two_swapped
from support.documents import pdf_text

LABELS = HOSTILE[:3]


def test_several_results_and_a_studys_own_blocks_share_a_document(tmp_path):
    _, p, q = last_two_swapped(LABELS)
    population = cs.GaussianClasses([[0.0], [1.0], [2.0]], [[1.0]])
    models = {"flat": lambda x: np.full((len(x), 3), 1 / 3), "near": lambda x: population.posterior(0.9 * x)}
    bound, bayes = cs.ova_bound(p, q), population.bayes_loss(4000)
    results = {"Aim": Paragraph("Our own words."), "Bound": bound, "Bayes": bayes}
    results["Models"] = population.regret(models, n=4000)
    text = pdf_text(cs.write_report(results, tmp_path / "study.pdf", title="A study"))
    assert text.startswith("A study Contents 1 Aim")
    assert "Our own words." in text and "3.1 Findings" in text and "Figure 3." in text
    assert with_error(bound.regret, bound.regret_std_err) in text
    assert with_error(bayes.estimate, bayes.std_err) in text
    assert "“near” has the lowest regret" in text


def test_a_new_kind_of_result_registers_its_builder(tmp_path):
    @dataclass
    class Tally:
        count: int

    @describe.register
    def _(result: Tally):
        return Document("A tally", [Paragraph(f"It came to {result.count}.")])

    assert "It came to 7." in cs.write_report([Tally(7)], tmp_path / "tally.html").read_text("utf-8")


def test_plots_load_on_first_use_and_reports_need_no_pyplot(tmp_path):
    code = (
        "import sys, covastats as cs; assert 'matplotlib' not in sys.modules; cs.plots.tree; "
        "from covastats.report import Figure; "
        "cs.write_report(Figure.draw(lambda ax: cs.plots.tree(cs.Tree.chain('ab'), ax=ax)), 'a.html'); "
        "assert not {'matplotlib.pyplot', 'typst'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_a_failure_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    for results, message in (([Paragraph("a"), 3], "no report for type int"), ([], "nothing to report")):
        with pytest.raises(CovastatsError, match=message):
            write_report(results, path)
    with pytest.raises(CovastatsError, match=r"\.html or \.pdf"):
        write_report(Paragraph("a"), tmp_path / "report.docx")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.html", "earlier")]
