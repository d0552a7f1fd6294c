"""``cs.table`` of marginal effects."""

import numpy as np

import covastats as cs
from support.fits import fitted
from support.imputed import completed, fits_of


def names(table):
    return [(group, row[0]) for group, row in zip(table.groups, table.rows, strict=True)]


def test_effects_are_in_percentage_points_under_their_reference():
    effects = fitted("clusters").get_margeff(variables=["g", "x"])
    table = cs.table(effects, labels={"g": "Group", "a": "First"}, digits=2)
    assert table.header == ("", "First", *"bcde")
    assert names(table) == [("Group", "p"), ("Group", "q"), ("Group", "r"), ("", "x")]
    last = 100 * effects.summary_frame().iloc[-1][["estimate", "conf_low", "conf_high"]]
    assert table.rows[-1][-1] == "{:.2f} ({:.2f}, {:.2f})".format(*last).replace("-", "−")
    assert table.rows[0][1] == "Reference"
    assert "125 clusters" in " ".join(table.notes)


def test_subgroups_their_contrasts_pairs_and_stages_have_rows_of_their_own():
    results = fitted("many-way")
    by_group = results.get_margeff(variables="x", by="g")
    assert names(cs.table(by_group)) == [("x", "g: p"), ("x", "g: q"), ("x", "g: r")]
    assert names(cs.table(by_group.contrast())) == [("x", "g: q vs p"), ("x", "g: r vs p")]
    pairs = cs.table(results.get_margeff(variables="g", pairs=True))
    assert [label for _, label in names(pairs)] == ["q vs p", "r vs p", "r vs q"]
    pieces = cs.table(results.decompose_effect("u"))
    assert [label for _, label in names(pieces)] == ["low vs high", "a vs b", "c vs d vs e", "Total"]
    assert cs.table(results.get_margeff(of="stage")).header[1:4] == (
        "low vs high",
        "a vs b",
        "c, of c vs d vs e",
    )


def test_ratios_and_scores_keep_their_scale():
    results = fitted("chain")
    for options in ({"comparison": "ratio"}, {"scores": range(5)}):
        effects = results.get_margeff(variables="g", **options)
        table = cs.table(effects)
        np.testing.assert_array_equal(
            np.sort(table.data["estimate"]), np.sort(effects.summary_frame()["estimate"])
        )
        assert "percentage" not in str(table)


def test_pooled_effects_say_so():
    assert (
        "Pooled over 4 imputations by Rubin's rules."
        in cs.table(cs.pool(fits_of(completed())).get_margeff()).notes
    )
