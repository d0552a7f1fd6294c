"""The drawing of a tree, with a note on each stage."""

from covastats import Tree, plots
from support.figures import SHORT, SMALL, audit_on, fit_on


def test_a_tree_has_each_stages_rows_and_loss(ax):
    stages = fit_on(SMALL).stage_table()
    notes = [label.get_text() for label in plots.tree(fit_on(SMALL), ax=ax).get_yticklabels()]
    assert notes == [
        f"[{stage}] n = {row.rows}, log-loss {row.log_loss:.3f}"
        for stage, row in enumerate(stages.itertuples())
    ]
    assert [text.get_text() for text in ax.texts] == SHORT


def test_a_tall_tree_has_notes_of_one_line(ax):
    tall = Tree([{f"genus {i}": (2 * i, 2 * i + 1)} for i in range(16)])
    notes = [label.get_text() for label in plots.tree(audit_on(tall), ax=ax).get_yticklabels()]
    assert notes[1].startswith("[1] genus 0: n = ") and not any("\n" in note for note in notes)
