"""``cs.table``: its numbers against statsmodels' and the fit's own, its rows, columns and notes."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import covastats as cs
from covastats.errors import CovastatsError, NotAvailableError
from covastats.journal.cells import CellStyle, Entry
from support.data import survey
from support.fits import CASES, fitted, quietly
from support.imputed import completed, fits_of
from support.surveys import survey_model


def fit(right, data=None, **options):
    return quietly(cs.COVA.from_formula(f"y ~ {right}", survey() if data is None else data, **options))


def labelled(table):
    return [(group, row[0]) for group, row in zip(table.groups, table.rows, strict=True)]


def below(table):
    return {name: cells for name, *cells in table.footer}


def test_a_stage_has_the_odds_ratios_counts_and_fit_of_its_own_logit():
    data = survey()
    rows = data[data["y"] != "a"].assign(event=lambda own: 1 * (own["y"] == "b"))
    logit = smf.logit("event ~ g + x", rows).fit(disp=False)
    ratios, limits = np.exp(logit.params), np.exp(logit.conf_int())
    expected = [
        f"{ratios[t]:.2f} ({limits[0][t]:.2f}, {limits[1][t]:.2f})" for t in ("g[T.q]", "g[T.r]", "x")
    ]
    table = cs.table(fit("g + x"), odds_ratios=True)
    assert table.header[2] == "b vs c, d or e"
    assert [row[2] for row in table.rows] == ["Reference", *expected]
    assert [cells[1] for cells in below(table).values()] == [
        str(len(rows)),
        str(rows["event"].sum()),
        f"−{-logit.llf:.1f}",
        f"{logit.prsquared:.3f}",
    ]
    errors = cs.table(fit("g + x"), digits=3, stages=1)
    assert errors.rows[-2] == ("x", f"{logit.params['x']:.3f}** ({logit.bse['x']:.3f})")
    assert 0.001 < logit.pvalues["x"] < 0.01


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("LCOVA")])
def test_every_coefficient_is_shown_once_under_a_readable_name(case):
    results = fitted(case)
    table, tidy = cs.table(results, intervals=True), results.tidy()
    if "shared" in case or case == "parallel":
        tidy = tidy.drop_duplicates(["term", "estimate"]).dropna(subset="estimate")
    for name in ("estimate", "conf_low", "pvalue"):
        np.testing.assert_array_equal(np.sort(table.data[name].dropna()), np.sort(tidy[name].dropna()))
    assert not re.search(r"\[T\.|np\.|\*\*2|I\(|\bnan\b", str(table))


def test_a_many_way_stage_has_a_column_for_each_contrast():
    table, counts = cs.table(fitted("many-way")), survey()["y"].value_counts()
    assert table.header[1:] == ("low vs high", "a vs b", "d vs c", "e vs c")
    assert below(table)["Events"][1:] == [str(counts[label]) for label in "ade"]


def test_shared_slopes_have_one_column():
    some = cs.table(fit("x + u", parallel=["u"]), odds_ratios=True)
    assert some.header[1] == "All stages"
    assert [[bool(cell) for cell in row[1:3]] for row in some.rows] == [[False, True], [True, False]]
    every = cs.table(fit("x + u", parallel=True), odds_ratios=True)
    assert every.header == ("", "All stages")
    assert below(every)["Events, d vs e"] == ["90 of 160"]


@pytest.mark.parametrize(
    ("right", "rows"),
    [
        ("I(x**2) + u + x", ["Dose, squared", "Dose", "u"]),
        ("np.log(size) + scale(x) + I(year / 10)", ["size, log", "Dose, per SD", "year, per 10"]),
        ("I(x >= 1) + I(x * u) + np.log(size + 1)", ["Dose ≥ 1", "Dose × u", "(size + 1), log"]),
        ("np.abs(x - 1) + np.maximum(x - 1, 0)", ["Dose, distance from 1", "maximum(Dose − 1, 0)"]),
        ("poly(x, 2)", ["Dose, polynomial: linear", "Dose, polynomial: quadratic"]),
        ("bs(x, df=3)", [f"Dose, spline: basis {n}" for n in (1, 2, 3)]),
        ("C(g, Treatment('q'))", ["Group: Placebo", "Group: q", "Group: r"]),
        ("C(g, Sum)", ["Group, against the mean: Placebo", "Group, against the mean: q"]),
        ("C(n, Poly)", ["n, trend: linear", "n, trend: quadratic"]),
        ("x:g + x", ["Dose", "Dose × Group: Placebo (Group)", "Dose × Group: q", "Dose × Group: r"]),
        ("C(x > 0)", ["Dose > 0: No", "Dose > 0: Yes"]),
        ("I(x**2) + np.square(x)", ["Dose, squared", "Dose, squared (2)"]),
    ],
)
def test_terms_in_words(right, rows):
    table = cs.table(fit(right), intercept=False, labels={"x": "Dose", "g": "Group", ("g", "p"): "Placebo"})
    assert [": ".join(filter(None, names)) for names in labelled(table)] == rows


def test_the_cells_of_crossed_factors_are_those_of_their_labels():
    results = fit("g * C(n)")
    data = cs.table(results, stages=0).data.set_index(["term", "level"])
    assert data.loc[("g × n", "r × 2"), "estimate"] == results.params.loc["g[T.r]:C(n)[T.2]"].iloc[0]


def test_labels_come_from_the_file_then_from_the_user(tmp_path):
    survey()[["y", "x", "u", "g"]].to_stata(tmp_path / "a.dta", variable_labels={"x": "Dose", "u": "Age"})
    fit("x + u + g", cs.read_table(tmp_path / "a.dta", ["y", "x", "u", "g"])).save(tmp_path / "model.json")
    labels = [{"u": "Years", "x": None}, {"g": {"q": "Quick"}, "e": "Last", "c vs {d, e}": "Third stage"}]
    table = cs.table(cs.load(tmp_path / "model.json"), odds_ratios=True, labels=labels)
    assert [row[0] for row in table.rows] == ["Dose", "Years", "p", "Quick", "r"]
    assert table.header[3:] == ("Third stage", "d vs Last")


def test_crude_models_share_their_columns_beside_the_adjusted_one():
    crude, adjusted = [fit("holed"), fit("g")], fit("holed + g + x")
    table = cs.table({"Crude": crude, "Adjusted": adjusted}, odds_ratios=True, variables=["holed", "g"])
    assert table.header[:5] == ("", "Crude", "Adjusted", "Crude", "Adjusted")
    assert table.spanners[-2:] == ("d vs e", "d vs e")
    assert table.rows[0][1] == cs.table(crude[0], odds_ratios=True).rows[0][1]
    assert below(table)["Observations"][:2] == ["467 to 500", "467"]
    assert any(note.startswith("Adjusted:") and "Also in the model: x." in note for note in table.notes)
    with pytest.raises(CovastatsError, match="Several fits under 'Crude' have 'g'"):
        cs.table({"Crude": [fit("g"), adjusted]})


def test_models_with_other_stages_and_references_keep_their_own():
    other = cs.Softmax.from_formula("y ~ C(g, Treatment('r'))", survey()).fit()
    table = cs.table([fit("g"), other], odds_ratios=True)
    assert table.spanners == ("", *["(1)"] * 4, *["(2)"] * 4)
    assert [(row[1] == "Reference", row[5] == "Reference") for row in table.rows] == [
        (True, False),
        (False, False),
        (False, True),
    ]


def test_what_is_infinite_aliased_or_by_profile_says_so():
    infinite = cs.table(fitted("quasi-separated"), odds_ratios=True)
    assert infinite.rows[1][1:3] == ("∞", "–")
    assert "aliased" in str(infinite) and "infinite" in str(infinite)
    assert "penalised profile intervals" in " ".join(cs.table(fit("x + only_a")).notes)


def test_a_level_that_is_not_compared_with_the_reference_is_marked():
    data = survey().query("not (g == 'p' and y in ['d', 'e'])")
    table = cs.table(fit("g", data), odds_ratios=True)
    assert ["†" in cell for cell in table.rows[1][1:]] == [False, False, False, True]
    assert table.rows[2][-1] == "–"


def test_the_note_names_the_errors():
    assert "CR2" in str(cs.table(fitted("clusters"))) and "125 clusters" in " ".join(
        cs.table(fitted("clusters")).notes
    )
    assert "survey design: 31 PSUs" in " ".join(cs.table(survey_model("nhanes").fit()).notes)
    pooled = cs.pool(fits_of(completed()))
    table = cs.table(pooled)
    assert "Pooled over 4 imputations by Rubin's rules." in table.notes
    np.testing.assert_array_equal(np.sort(table.data["std_err"]), np.sort(pooled.tidy()["std_err"]))


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.5213, 0, 1.1, 2.094), "1.52 (1.10, 2.09)"),
        ((1.00021, 0, 1.00012, 1.00033), "1.00021 (1.00012, 1.00033)"),
        ((0.0042, 0, 0.00031, 0.056), "0.0042 (0.00031, 0.056)"),
        ((848.2, 0, 39.3, 18302), "848 (39.30 to 18,302)"),
        ((0, np.nan, np.nan, np.nan), "0.00"),
    ],
)
def test_an_odds_ratio_has_the_digits_that_it_needs(numbers, text):
    assert CellStyle(0.05, True, False).write(Entry(*numbers, 0.5), is_ratio=True, least_decimals=2) == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": {}}, "nothing to tabulate"),
        ({"models": pd.DataFrame()}, "not DataFrame"),
        ({"variables": "z"}, "No model has the variable 'z'"),
        ({"stages": "nowhere"}, "nowhere"),
        ({"labels": "x"}, "labels must be a dict"),
        ({"digits": 1.5}, "digits must be"),
        ({"alpha": 95}, "alpha must"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(CovastatsError, match=message):
        cs.table(**{"models": fitted("chain"), **options})


def test_heads_have_no_table_of_coefficients():
    with pytest.raises(NotAvailableError, match="get_margeff"):
        cs.table(fitted("LCOVA"))


def schooling():
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=300) for name in ("school", "age", "Total")}
    levels = {"status": ["school", "home", "work"], "sex": ["f", "m"], "place": ["school", "town"]}
    return pd.DataFrame(columns | {name: rng.choice(own, 300) for name, own in levels.items()})


def status(right, data=None):
    return cs.COVA.from_formula(f"status ~ {right}", schooling() if data is None else data).fit()


def test_a_variables_label_names_only_that_variable():
    labels, results = {"school": "Years", "Total": "Sum"}, status("school + place + Total")
    for table in (
        cs.table(results, labels=labels),
        cs.table({"Crude": [status("school"), status("place")], "Adjusted": results}, labels=labels),
        cs.table(results.get_margeff(), labels=labels),
        cs.class_table(results, labels=labels),
    ):
        assert str(table).count("Years") == str(table).count("Sum") == 1
    assert "Pupil" in cs.class_table(results, labels=labels | {("status", "school"): "Pupil"}).header


def test_notes_on_crude_models_give_a_range_or_name_their_model():
    data = schooling()
    data.loc[:9, "age"] = np.nan
    clustered = cs.COVA.from_formula("status ~ school", data).fit(cov_type="HC0")
    models = {"Crude": [status("age", data), clustered], "Adjusted": status("age + school", data)}
    notes = " ".join(cs.table(models).notes)
    assert notes.count("Missing") == 2 and "For school: Errors are" in notes
    assert re.search("Crude: [^:]*removed 0 to 10 of 300 rows.*Adjusted: [^:]*removed 10 of 300", notes)


def test_baseline_odds_are_not_called_ratios_and_a_nested_factor_shows_its_reference():
    table = cs.table(status("0 + sex + place"), odds_ratios=True)
    assert table.groups == ("sex, baseline odds",) * 2 + ("place",) * 2
    assert ("school (place)", "Reference", "Reference") in cs.table(status("sex + sex:place")).rows
    assert "school (place)" not in str(cs.table(status("sex * place")))
