"""A small run of the coverage study."""

import importlib.util
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "reports" / "interval_coverage.py"


def test_intervals_cover_and_wrong_ones_do_not():
    spec = importlib.util.spec_from_file_location("interval_coverage", SCRIPT)
    study = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(study)
    table = study.run(60)
    coverage = (table["mean"] * table["count"]).groupby(table["study"]).sum() / table.groupby("study")[
        "count"
    ].sum()
    assert coverage.pop("control: clusters ignored") < 92
    assert coverage.tolist() == pytest.approx([95] * 3, abs=2)
