import docx
import pandas as pd
import pytest

import covastats as cs
from support.commands import FIT, FORMULA, TREE, refusal, run

TABLE = f'table trips.csv "{FORMULA}" --tree "{TREE}"'


def fit(formula):
    return cs.COVA.from_formula(formula, pd.read_csv("trips.csv"), cs.Tree.parse(TREE)).fit()


def test_formulas_side_by_side():
    formulas = ["mode ~ cost", "mode ~ town", FORMULA]
    quoted = " ".join(f'"{formula}"' for formula in formulas)
    flags = '--names Crude,Crude,Adjusted --odds-ratios --label "cost=Cost (euros)" --title Odds -o two.docx'
    printed = run(f'table trips.csv {quoted} --tree "{TREE}" {flags}').out
    *crude, adjusted = map(fit, formulas)
    options = {"odds_ratios": True, "labels": {"cost": "Cost (euros)"}, "title": "Odds"}
    assert printed == f"{cs.table({'Crude': crude, 'Adjusted': adjusted}, **options)}\n"
    assert docx.Document("two.docx").paragraphs[0].text == "Odds"


def test_classes_effects_and_saved_models():
    results = fit(FORMULA)
    assert run(f"{TABLE} --classes --medians cost").out == f"{cs.class_table(results, medians='cost')}\n"
    assert run(f"{TABLE} --effects").out == f"{cs.table(results.get_margeff())}\n"
    run(f'{FIT} --tree "{TREE}" --save model.json')
    assert run("table model.json --no-stars").out == f"{cs.table(results, stars=False)}\n"
    assert "Leave --groups out" in refusal("table model.json --groups town")
    assert "needs the rows" in refusal("table model.json --classes")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("table trips.csv", "Give a formula"),
        (f"{TABLE} --names a,b", "2 names for 1 model"),
        (f"{TABLE} -o table.pdf", "--output table.pdf"),
        (f"{TABLE} --label cost", "NAME=TEXT"),
    ],
)
def test_refusals(command, message):
    assert message in refusal(command)
