"""Row blocks give the same fit from an input of any layout."""

import numpy as np
import pytest
from scipy import sparse

import covastats as cs
from support.data import simulate


@pytest.mark.parametrize("kind", [cs.COVA, cs.OVA, cs.Softmax])
@pytest.mark.parametrize("convert", [sparse.csr_array, np.asfortranarray, lambda x: x.astype(np.float32)])
def test_the_layout_of_the_input_does_not_matter(kind, convert):
    y, x = simulate(9000, 3, 4)
    x = np.c_[x, 2000 + np.arange(9000) % 17, np.arange(9000)[:, None] % 61 == np.arange(1, 61)].astype(
        np.float32
    )
    options = {"groups": np.arange(9000) % 700}
    ours, plain = kind(y, convert(x.astype(float))).fit(**options), kind(y, x.astype(float)).fit(**options)
    np.testing.assert_allclose(ours.params, plain.params, rtol=1e-7, atol=1e-8)
    np.testing.assert_allclose(ours.bse, plain.bse, rtol=1e-7)
    np.testing.assert_allclose(ours.predict(convert(x[:50].astype(float))), plain.predict(x[:50]), rtol=1e-7)
