"""Plots of a fit use the data's labels and the user's."""

import pytest
from matplotlib.text import Text

import covastats as cs
from covastats import plots

LABELS = {"age": "Years", "party": {"independent": "Neither"}, "partisan": "Sided", "vote": {"Dole": "Bob"}}


@pytest.fixture(scope="module")
def results():
    data = cs.datasets.anes96()
    data.attrs["labels"] = {"ideology": "Left to right", "vote": "Ballot"}
    return cs.COVA.from_formula("party ~ ideology + age + vote", data, cs.datasets.anes96_tree()).fit()


@pytest.mark.parametrize(
    ("plot", "given", "expected"),
    [
        (plots.coefficients, lambda r: [r], ["Left to right", "Years", "Ballot: Bob", "Sided vs"]),
        (plots.marginal_effects, lambda r: [r], ["Left to right", "Years", "Ballot = Bob", "Neither"]),
        (plots.marginal_effects, lambda r: [r.get_margeff(variables="age", by="vote")], ["Ballot = Bob"]),
        (plots.effect_by_stage, lambda r: [r, "ideology"], ["Left to right", "Sided vs", "Neither"]),
        (plots.probabilities, lambda r: [r, "vote"], ["Ballot", "Bob", "Neither"]),
        (plots.probabilities, lambda r: [r.get_curve("ideology")], ["Left to right"]),
        (plots.checks, lambda r: [r, "age"], ["Years", "Sided vs"]),
        (plots.influence, lambda r: [r], ["Sided vs"]),
    ],
)
def test_labels(results, ax, plot, given, expected):
    plot(*given(results), labels=LABELS, ax=ax)
    text = " ".join(each.get_text() for each in ax.findobj(Text)).replace("\n", " ")
    assert [word for word in expected if word not in text] == []
