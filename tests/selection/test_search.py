import pickle
from functools import cache
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import covastats as cs
from covastats.datasets import anes96, anes96_tree
from covastats.errors import CovastatsError, NotAvailableError, TooLargeError, TreeError
from covastats.selection.heuristic import _graft
from covastats.selection.splits import splits_of
from support.data import random_tree, simulate, simulate_tree
from support.documents import pdf_text
from support.oracles import splits

pytestmark = pytest.mark.filterwarnings(
    "ignore::covastats.errors.SeparationWarning", "ignore::covastats.errors.AliasingWarning"
)
Y, X = simulate(500, 6, 3, strength=2.0)


@cache
def statsmodels_aic(split):
    first, second = split
    rows = np.isin(Y, [*first, *second])
    return sm.Logit(np.isin(Y[rows], list(first)), X[rows]).fit(disp=0).aic


def all_trees(labels):
    """Every binary tree, as nested tuples."""
    first, *rest = labels
    if not rest:
        yield first
    for size in range(len(rest)):
        for others in combinations(rest, size):
            for left in all_trees([first, *others]):
                for right in all_trees([label for label in rest if label not in others]):
                    yield left, right


def assert_ranks_as_enumeration(found, trees):
    scores = {tree: sum(map(statsmodels_aic, tree)) for tree in map(splits, trees)}
    best = sorted(scores, key=scores.get)[:40]
    ranked = [splits(cs.Tree.parse(text).match(range(6))) for text in found.ranking["tree"]]
    assert found.exact and ranked == best and splits(found.tree) == best[0]
    np.testing.assert_allclose(found.ranking["score"], [scores[tree] for tree in best], rtol=1e-10)


@pytest.mark.parametrize("together", [[], [[0, 5], [1, 2, 3]], [[0, 2, 4, 5], [4, 0]]])
def test_binary_ranking_is_that_of_all_trees(together):
    def keeps(tree):
        return {frozenset(group) for group in together} <= {side for split in splits(tree) for side in split}

    found = cs.search_tree(cs.COVA(Y, X), together=together, top=40)
    assert_ranks_as_enumeration(found, filter(keeps, map(cs.Tree, all_trees(range(6)))))


@pytest.mark.parametrize("together", [[], [[0, 5], [1, 2, 3]], [[0, 2, 4, 5], [4, 0]]])
def test_chain_ranking_is_that_of_all_orders(together):
    def keeps(order):
        return all(np.ptp([order.index(label) for label in group]) < len(group) for group in together)

    found = cs.search_tree(cs.COVA(Y, X), shape="chain", together=together, top=40)
    assert_ranks_as_enumeration(found, map(cs.Tree.chain, filter(keeps, permutations(range(6)))))
    assert keeps(found.tree.leaves) and found.tree == cs.Tree.chain(found.tree.leaves)


def awkward_model(case):
    y, x = simulate(200, 4, 3, seed=1)
    if case == "separated":
        x[:, 1] += 20 * (y == 0)
        x[:, 2] = (y == 1) & (x[:, 2] > 1)
    elif case == "aliased":
        x = np.column_stack([x, x[:, 1] * 2, (y < 2) & (x[:, 1] > 0)])
    elif case == "collinear":
        year = 2000 + 2 * x[:, 1]
        x = np.column_stack([x[:, 0], year, year**2, 1e-8 * x[:, 2]])
    elif case == "rare":
        y[y == 3], y[0] = 2, 3
    elif case == "no intercept":
        x = x[:, 1:]
    elif case == "sparse":
        x = sparse.csr_array(x * (x > 0))
    elif case == "wide":
        y, x = simulate(3000, 4, 25, strength=3.0)
    return cs.COVA(y, x, freq_weights=np.arange(200) % 4 if case == "counts" else None)


@pytest.mark.parametrize(
    "case", ["separated", "aliased", "collinear", "rare", "no intercept", "sparse", "wide", "counts"]
)
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_every_score_is_that_of_the_fit(case, criterion):
    model = awkward_model(case)
    found = cs.search_tree(model, criterion, top=99)
    fits = [getattr(model.with_tree(text).fit(method="ml"), criterion) for text in found.ranking["tree"]]
    assert len(fits) == 15
    np.testing.assert_allclose(found.ranking["score"], fits, rtol=1e-8)
    assert cs.search_tree(model, criterion, top=1).score == pytest.approx(min(fits), rel=1e-8)
    assert found.stages["score"].sum() == pytest.approx(found.score)
    assert found.start_score == pytest.approx(getattr(model.fit(method="ml"), criterion), rel=1e-8)


@pytest.mark.parametrize("case", ["separated", "aliased", "collinear", "rare", "counts"])
def test_cross_validated_score_is_that_of_compare(case):
    model = awkward_model(case)
    found = cs.search_tree(model, "cv", cv=3, top=4, rng=7)
    compared = cs.compare([model.with_tree(text) for text in found.ranking["tree"]], cv=3, rng=7)
    np.testing.assert_allclose(found.ranking["score"], compared.table["log_loss"], rtol=1e-6)


def test_cross_validation_keeps_clusters_weights_and_transforms():
    data = anes96().assign(id=lambda rows: np.where(rows.index < 3, np.nan, rows.index // 8))
    model = cs.COVA.from_formula("party ~ bs(age, df=3) + scale(ideology)", data, sampling_weights="income")
    found = cs.search_tree(model, "cv", shape="chain", cv=2, groups="id")
    compared = cs.compare([model.with_tree(found.tree.to_nested())], cv=2, groups="id")
    assert found.score == pytest.approx(compared.table["log_loss"].iloc[0])
    assert (found.fit().cov_type, found.fit().nobs) == ("cluster", 941)


def test_a_known_tree_is_recovered_with_full_support():
    rng = np.random.default_rng(0)
    tree = random_tree(5, rng)
    found = cs.search_tree(cs.COVA(*simulate_tree(tree, 6000, 5, rng, strength=3.0)), bootstrap=10)
    assert splits(found.tree) == splits(tree)
    assert (found.support == 1).all(axis=None) and found.ranking["wins"].iloc[0] == 1
    assert any("search" in note for note in found.fit().notes)
    assert pickle.loads(pickle.dumps(found)).tree.search == found.settings


@pytest.mark.parametrize("criterion", ["aic", "cv"])
def test_noise_gets_little_support(criterion):
    y, x = simulate(300, 5, 3, strength=0.0)
    y[0] = 5
    found = cs.search_tree(cs.COVA(y, x), criterion, together=[[0, 1]], bootstrap=8, cv=2)
    assert found.support["split"].iloc[0] < 0.7 and found.support["group"].iloc[0] == 1
    assert found.support.loc["0 vs 1"].tolist() == [1, 1]


@pytest.mark.parametrize(("shape", "n_classes"), [("binary", 8), ("chain", 10)])
@pytest.mark.parametrize("together", [None, [[0, 3, 4], [0, 4]]])
def test_heuristic_finds_the_exact_optimum(shape, n_classes, together):
    model = cs.COVA(*simulate(600, n_classes, 3, seed=n_classes, strength=2.0))
    exact, heuristic = (
        cs.search_tree(model, shape=shape, together=together, method=method)
        for method in ("exact", "heuristic")
    )
    assert not heuristic.exact and heuristic.tree == exact.tree


def test_heuristic_recovers_a_tree_of_thirty_classes(monkeypatch):
    monkeypatch.setattr("covastats.selection.search._MOST_FITS", 300)
    rng = np.random.default_rng(1)
    tree = random_tree(30, rng)
    found = cs.search_tree(cs.COVA(*simulate_tree(tree, 15_000, 11, rng)))
    assert found.method == "heuristic" and splits(found.tree) == splits(tree)


@pytest.mark.parametrize("shaking", [False, True])
def test_shaking_escapes_a_peak_that_all_the_starts_share(monkeypatch, shaking):
    if not shaking:
        monkeypatch.setattr("covastats.selection.search._SHAKING", 0)
    rng = np.random.default_rng(0)
    tree = random_tree(12, rng)
    found = cs.search_tree(cs.COVA(*simulate_tree(tree, 2000, 3, rng), tree), method="heuristic")
    assert (found.score < found.start_score) == shaking


def test_a_graft_moves_one_branch_and_keeps_the_rest():
    def without(tree, moved):
        pruned = (frozenset(side & ~moved for side in split) for split in tree)
        return {split for split in pruned if 0 not in split}

    tree = frozenset(splits_of(random_tree(7, np.random.default_rng(0)), range(7)))
    branches = {side for split in tree for side in split}
    for moved in range(1, 127):
        places = {side & ~moved for side in (*branches, 127)} if moved in branches else ()
        for place in (place for place in range(1, 128) if not place & moved):
            new = _graft(moved, place, tree)
            if place in places:
                assert {moved, place} in map(set, new) and len(new) == 6
                assert without(new, moved) == without(tree, moved)
            else:
                assert new == tree


@pytest.mark.parametrize("method", ["exact", "heuristic"])
@pytest.mark.parametrize("shape", ["binary", "chain"])
def test_two_classes_and_an_intercept_alone(method, shape):
    pair = cs.search_tree(cs.COVA(Y > 2, X), method=method, shape=shape)
    assert pair.tree == cs.Tree((False, True)) and len(pair.ranking) == 1
    model = cs.COVA(Y, X[:, :1])
    assert cs.search_tree(model, method=method, shape=shape).score == pytest.approx(model.fit().aic)


def test_groups_make_many_classes_exact(tmp_path):
    model = cs.COVA(*simulate(900, 24, 2))
    found = cs.search_tree(model, together=np.arange(24).reshape(6, 4))
    assert found.exact and found.n_splits == 301 + 6 * 25
    found.report(tmp_path / "many.html")
    assert "Splits that the best tree lacks" in (tmp_path / "many.html").read_text("utf-8")
    with pytest.raises(TooLargeError, match="heuristic"):
        cs.search_tree(model, method="exact")


def test_models_whose_loss_is_not_local_are_refused():
    data, formula = anes96(), "party ~ age"
    partial = data.assign(party=data["party"].astype(str).mask(data["age"] < 22, "Democrat"))
    for model, reason in [
        (cs.COVA.from_formula(formula, data, parallel=True), "shared slopes"),
        (cs.COVA.from_formula(formula, data, stage_formulas={0: "income"}), "stage formulas"),
        (cs.COVA.from_formula(formula, partial, anes96_tree()), "'Democrat'"),
        (cs.COVA.from_formula(formula, data, sampling_weights="income"), 'criterion="cv"'),
        (cs.COVA.from_formula(formula, data).fit(l2=1.0), "penalty"),
        (cs.LCOVA.from_formula(formula, data), "Softmax fit"),
        (cs.OVA.from_formula(formula, data), "no class tree"),
    ]:
        with pytest.raises(NotAvailableError, match=reason):
            cs.search_tree(model)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"criterion": "AIC"}, CovastatsError, "criterion must be"),
        ({"bootstrap": True}, CovastatsError, "whole number"),
        ({"together": [0, 1]}, CovastatsError, "list of groups"),
        ({"together": [[0, 9]]}, TreeError, "names 9"),
        ({"together": [[0, 1], [1, 2]]}, TreeError, "overlap"),
    ],
)
def test_bad_keywords_are_named(options, error, message):
    with pytest.raises(error, match=message):
        cs.search_tree(cs.COVA(Y, X), **options)


@pytest.mark.parametrize("suffix", ["html", "pdf"])
def test_reports_show_labels_as_typed(tmp_path, suffix):
    model = cs.COVA(
        pd.Series(Y).map(dict(enumerate(["<b>x</b>", "$5_a$", "#set", "a,b (c)", "=1+1", "δ"]))), X
    )
    found = cs.search_tree(model, bootstrap=2)
    compared = cs.compare({"<b>x</b>": found, 2: model}, cv=2)
    for result in (found, compared):
        result.report(path := tmp_path / f"report.{suffix}")
        content = path.read_bytes()
        assert "<b>x</b>" in repr(result)
        if suffix == "pdf":
            assert content.startswith(b"%PDF")
        else:
            assert b"&lt;b&gt;x&lt;/b&gt;" in content and b"<b>x</b>" not in content


@pytest.mark.parametrize("kind", [cs.COVA, cs.LCOVA])
def test_the_report_of_a_fit_on_a_searched_tree_owns_up(tmp_path, kind):
    tree = cs.search_tree(cs.COVA(Y % 3, X)).tree
    kind(Y % 3, X, tree).fit().report(path := tmp_path / "fit.pdf")
    assert "ignore that search" in pdf_text(path)
