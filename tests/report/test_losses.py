"""Reports of regrets, audits, bounds and Monte-Carlo estimates say what the results hold."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.formatting import with_error
from covastats.report import Bullets, Figure, Heading, Table, describe
from support.data import HOSTILE, last_two_swapped
from support.documents import pdf_text

LABELS = HOSTILE[:3]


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


def test_monte_carlo_results_write_their_own_reports(tmp_path):
    population = cs.GaussianClasses([[0.0], [1.0]], [[1.0]])
    bayes = population.bayes_loss(2000)
    regrets = population.regret({"<b>flat</b>": lambda x: np.full((len(x), 2), 0.5)}, 2000)
    for result, figure in ((bayes, bayes.estimate), (regrets, regrets["<b>flat</b>"].total)):
        result.report(path := tmp_path / "report.html", title="Two bells")
        page = path.read_text("utf-8")
        assert "Two bells" in page and f"{figure:.4f} nats" in page and "<b>flat" not in page


def test_an_audit_raises_no_alarm_over_a_stage_that_saw_one_class():
    q = pd.DataFrame([[0.9, 0.05, 0.05]] * 9 + [[0.1, 0.45, 0.45]] * 9, columns=["a", "b", "c"])
    result = cs.audit(["a"] * 9 + ["b"] * 9, q, ("a", ("b", "c")))
    assert result.branches_seen.tolist() == [2, 1]
    assert "loses more" not in findings(result)
    assert "furthest apart at stage [0]" in findings(result)
    by_stage = next(block for block in describe(result).blocks if isinstance(block, Table))
    assert not any(map(str.isdigit, "".join(by_stage.rows[1][-2:])))
    assert "furthest apart" not in findings(cs.audit(["a"] * 18, q))
    assert "At 1 of 2 stages the classifier loses more" in findings(cs.audit(["b"] * 9 + ["a"] * 9, q))


def test_an_audit_shows_levels_and_confusions():
    result = cs.audit(["a", "b", "c", "c"], [[0.2, 0.5, 0.3]] * 4, ("a", ("b", "c")))
    assert "right for 25.0% of the rows, and lies in the right branch of the root for 75.0%" in findings(
        result
    )
    assert "take “c” for “b”, on 2 rows" in findings(result)
    tables = [block for block in describe(result).blocks if isinstance(block, Table)]
    assert [table.rows[0][:2] for table in tables[1:]] == [
        ("1", "2"),
        ("Precision", "50.0%"),
        ("a", "{b, c}"),
        ("c", "b"),
    ]
