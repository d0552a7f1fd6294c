"""A tree's score in a search is that of its own fit, or of its own cross-validation."""

import numpy as np
import pytest
from scipy import sparse

import covastats as cs
from covastats.datasets import anes96
from support.data import simulate

pytestmark = pytest.mark.filterwarnings(
    "ignore::covastats.errors.SeparationWarning", "ignore::covastats.errors.AliasingWarning"
)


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
    assert (found.fit().cov_type, found.fit().nobs) == ("CR2", 941)
