"""Files of format 1 load for ever. Never write these again: a change of format gets a new number and folder.

``new.csv`` has rows to predict, and each model's CSV what it gave for them before it was saved.
"""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import covastats as cs
from covastats.errors import ModelFileError
from covastats.storage.file import checksum
from covastats.storage.writing import write_model

FILES = Path(__file__).parent / "format1"
NAMES = ["plain", "rich", "leveraged"]


@pytest.mark.filterwarnings("ignore::covastats.errors.CovastatsWarning")
@pytest.mark.parametrize("name", NAMES)
def test_predictions_and_errors(name):
    found = cs.load(FILES / f"{name}.json").get_prediction(pd.read_csv(FILES / "new.csv"))
    table = found.prob.join(found.se.add_suffix("_se"))
    pd.testing.assert_frame_equal(table, pd.read_csv(FILES / f"{name}.csv"), rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("name", NAMES)
def test_a_file_saved_again_has_the_current_format(name, tmp_path):
    first = cs.load(FILES / f"{name}.json")
    first.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text())["format"] == 2
    assert write_model(cs.load(tmp_path / "again.json")) == write_model(first)


def test_migration_does_not_bless_a_changed_design(tmp_path):
    document = json.loads((FILES / "plain.json").read_text())
    document["model"]["design"]["formula"] = "y ~ x"
    document["checksum"] = checksum(document["model"])
    (tmp_path / "changed.json").write_text(json.dumps(document))
    with pytest.raises(ModelFileError, match="design has changed"):
        cs.load(tmp_path / "changed.json")


def test_the_manual_describes_every_key():
    manual = (FILES.parents[2] / "docs" / "saving.md").read_text("utf-8")
    keys = {key for name in NAMES for key in re.findall(r'"(\w+)":', (FILES / f"{name}.json").read_text())}
    assert sorted(key for key in keys if f"`{key}`" not in manual) == []
