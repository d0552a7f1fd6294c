"""Reports of regrets, audits, bounds and Monte-Carlo estimates say what the results hold."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import covastats as cs
from covastats.formatting import with_error
from covastats.report import Bullets, Document, Figure, Heading, Paragraph, Table, describe
from support.data import HOSTILE
from support.documents import pdf_text

LABELS = HOSTILE[:3]


def last_two_swapped(labels, n=600):
    """Labels, their true probabilities, and a model that is wrong only about the last two classes."""
    rng = np.random.default_rng(0)
    p = softmax(rng.normal(0, 1.5, (n, len(labels))), axis=1)
    q = p[:, [*range(len(labels) - 2), -1, -2]]
    y = [labels[index] for index in (p.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)]
    return y, pd.DataFrame(p, columns=labels), pd.DataFrame(q, columns=labels)


def findings(result):
    heading, bullets, *_ = describe(result).blocks
    assert heading == Heading("Findings") and isinstance(bullets, Bullets)
    return " ".join(bullets.items)


def test_regret_is_traced_to_the_stage_at_fault():
    _, p, q = last_two_swapped(LABELS)
    result = cs.regret(p, q, cs.Tree.chain(LABELS))
    text = findings(result)
    assert with_error(result.total, result.std_err) in text
    assert "100%, arises at stage [1], “$5_a$ vs #set”" in text


def test_infinite_regret_and_a_stage_without_mass():
    text = findings(cs.regret([[0.5, 0.5, 0, 0]] * 2, [[0.5, 0, 0.25, 0.25]] * 2))
    assert "infinite because a branch that occurs was given probability 0 at stage [1]" in text
    assert "nan" not in text


@pytest.mark.parametrize(("better", "verdict"), [(True, "better than"), (False, "worse than")])
def test_an_audit_gives_the_verdict_and_never_says_regret(better, verdict, tmp_path):
    y, p, q = last_two_swapped(LABELS)
    result = cs.audit(y, p if better else q, cs.Tree.chain(LABELS), baseline=q if better else p)
    text = pdf_text(result.report(tmp_path / "audit.pdf"))
    assert f"It does {verdict} the baseline" in text
    assert "that difference arises at stage [1]" in text
    assert "regret" not in text.lower()


def test_an_audit_of_equal_models_with_a_stage_that_no_row_reaches():
    q = pd.DataFrame([[0.5, 0.25, 0.25]] * 4, columns=["a", "b", "c"])
    text = findings(cs.audit(["a"] * 4, q, baseline=q))
    assert "does not differ clearly" in text
    assert "nan" not in text


def test_a_large_tree_gets_a_short_report_that_keeps_the_stage_at_fault():
    _, p, q = last_two_swapped(list(range(300)), n=50)
    blocks = describe(cs.regret(p, q)).blocks
    (table,) = [block for block in blocks if isinstance(block, Table)]
    assert len(table.rows) == 100 and "Of 299 stages" in table.caption
    assert table.rows[-1][0] == "[298] 298 vs 299"
    assert all("[298] 298 vs 299" in block.svg for block in blocks if isinstance(block, Figure))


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
