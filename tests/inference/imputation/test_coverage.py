"""A small run of the coverage study for pooled imputations."""

import runpy
from pathlib import Path

import numpy as np

SCRIPT = Path(__file__).parents[3] / "reports" / "imputation_coverage.py"


def test_pooled_intervals_cover_and_those_of_one_imputation_do_not():
    studies = {study.name: study for study in runpy.run_path(str(SCRIPT))["studies"]()}

    def coverage(name):
        rng = np.random.default_rng(0)
        return np.mean([np.concatenate(studies[name].outcomes(rng)[:3]) for _ in range(25)])

    assert coverage("control: one imputation") < 0.92 < coverage("COVA, imputed") < 0.99
