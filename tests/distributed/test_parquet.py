"""A folder of Parquet files as a Dask DataFrame."""

import sys

import pytest

import covastats as cs
from covastats.distributed import read_parquet_folder
from covastats.errors import DataError, MissingExtraError
from support.fits import assert_same_fit
from support.partitions import patchy

FRAME = patchy(600)


def test_a_folder_of_parquet_files(tmp_path):
    folder = tmp_path / "trips [2024]"
    folder.mkdir()
    for number in range(12):
        FRAME.iloc[50 * number : 50 * (number + 1)].to_parquet(folder / f"part-{number}.parquet")
    data = read_parquet_folder(folder, ["y", "x", "region"])
    assert data.columns.tolist() == ["y", "x", "region"]
    assert data.index.compute().tolist() == FRAME.index.tolist()
    assert_same_fit(*(cs.COVA.from_formula("y ~ x + region", rows).fit() for rows in (data, FRAME)))
    with pytest.raises(DataError, match="no column 'regoin'"):
        read_parquet_folder(folder, ["regoin"])


def test_folders_that_cannot_be_read(tmp_path, monkeypatch):
    with pytest.raises(DataError, match="no folder"):
        read_parquet_folder(tmp_path / "absent")
    with pytest.raises(DataError, match=r"holds no \.parquet"):
        read_parquet_folder(tmp_path)
    (tmp_path / "a.parquet").write_text("y,x")
    with pytest.raises(DataError, match="Cannot read"):
        read_parquet_folder(tmp_path)
    monkeypatch.setitem(sys.modules, "dask.dataframe", None)
    with pytest.raises(MissingExtraError, match=r"\[dask\]"):
        read_parquet_folder(tmp_path)
