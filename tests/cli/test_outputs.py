"""Output files are checked before the work starts, and a failure leaves the earlier ones as they were."""

import os
from pathlib import Path

import pytest

import covastats as cs
from covastats.errors import CovastatsError
from support.commands import FIT, attempt, refusal


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--table trips.csv", "also an input"),
        ("--table ./link.csv", "also an input"),
        ("--tree tree.nwk --save tree.nwk", "also an input"),
        ("--table out.csv --anova-table ./out.csv", "also the file of --table"),
        ("--save other.xlsx", "suffix for data"),
        ("--report out.docx", "must end in .html, .htm or .pdf"),
        ("--report absent/out.html", "folder does not exist"),
        ("--save .", "names a folder"),
        ("--save ''", "names a folder"),
    ],
)
def test_outputs_are_checked_before_the_data_are_read(flags, cause):
    Path("tree.nwk").write_text("(a,b)")
    os.link("trips.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in refusal(f"fit trips.csv 'mode ~ absent' {flags}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (CovastatsError("No room."), 1, "covastats: error: No room.\n"),
        (KeyboardInterrupt(), 130, "covastats: Interrupted.\n"),
        (MemoryError(), 1, "covastats: error: Out of memory."),
        (KeyError("x"), 1, "covastats: error: Unexpected KeyError: 'x' (--traceback"),
    ],
)
def test_a_failure_in_the_last_output_leaves_every_earlier_file(monkeypatch, error, status, message):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(cs, "write_report", fail)
    earlier = [Path(name) for name in ("model.json", "out.csv", "out.html")]
    for path in earlier:
        path.write_text("earlier")
    outcome = attempt(f"{FIT} --save model.json --table out.csv --report out.html")
    assert (outcome.status, outcome.out) == (status, "")
    assert outcome.err.startswith(message)
    assert {path.read_text() for path in earlier} == {"earlier"}
    assert len(list(Path().iterdir())) == 4
