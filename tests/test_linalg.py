"""Factors of symmetric matrices."""

import numpy as np

from covastats.kernels.linalg import factorise
from covastats.linalg import cholesky


def test_a_large_singular_matrix_is_factored_as_the_kernel_would():
    x = np.random.default_rng(0).normal(size=(400, 300))
    x[:, [5, 140, 299]] = x[:, [0, 1, 130]] - x[:, [2, 129, 200]]
    gram, pivots = (x.T @ x)[None], np.empty((1, 300))
    found = cholesky(gram, np.ones((1, 300), dtype=bool), 1e-10)
    factorise(gram, np.diagonal(gram, axis1=1, axis2=2).copy(), 1e-10, pivots)
    assert np.flatnonzero(found.pivots <= 1e-10).tolist() == [5, 140, 299]
    np.testing.assert_allclose(found.lower, gram, atol=1e-8)
