"""The shortest study runs, and stays short."""

import runpy
import shutil
from pathlib import Path

from support.documents import pdf_text

STUDIES = Path(__file__).parents[1] / "reports"


def test_a_paper_takes_25_lines(tmp_path, monkeypatch):
    shutil.copytree(STUDIES / "data", tmp_path / "reports" / "data")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(STUDIES / "women.py"))
    assert "Crude and adjusted odds ratios" in pdf_text("reports/women.pdf")
    assert len((STUDIES / "women.py").read_text("utf-8").splitlines()) <= 25
