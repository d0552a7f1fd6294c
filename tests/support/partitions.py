"""Awkward rows, cut into awkward Dask partitions, and ways to interfere with their computation."""

import os
from contextlib import contextmanager, suppress
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd


def patchy(n=1500, seed=0):
    """Sorted so that stretches of rows lack classes and levels, with gaps in all but the weights."""
    rng = np.random.default_rng(seed)
    x, year = rng.normal(size=n), rng.normal(2000, 5, n)
    region = rng.choice(["north", "east", "south", "west"], n)
    logits = np.outer(x, [0, 0.8, -0.6, 0.3]) + np.outer(region == "south", [0, 0.5, 0.5, -1])
    logits += np.outer(x**2, [0.5, 0, -0.7, 0])
    frame = pd.DataFrame(
        {
            "y": np.array(["bus", "car", "rail", "walk"])[
                np.argmax(logits + rng.gumbel(size=(n, 4)), axis=1)
            ],
            "x": x,
            "year": year,
            "region": region,
            "size": rng.integers(1, 30, n),
            "count": rng.integers(0, 4, n),
            "weight": rng.uniform(0.5, 3, n),
            "family": rng.integers(0, n // 4, n).astype(float),
        }
    )
    head = frame.iloc[: n // 3].sort_values(["y", "region"], ascending=False)
    frame = pd.concat([head, frame.iloc[n // 3 :]]).set_axis(pd.RangeIndex(100, 100 + n))
    for column in ("y", "x", "region", "family"):
        frame.loc[rng.choice(frame.index, 7), column] = np.nan
    frame.loc[frame.index[40:43], "x"] = np.nan
    return frame


def partitioned(frame, cuts=None):
    """By default with an empty partition, one of a single row, and one whose rows are all incomplete."""
    n = len(frame)
    bounds = [0, *((0, 1, 40, 43, n // 5, n // 2) if cuts is None else cuts), n]
    return from_pieces([frame.iloc[start:stop] for start, stop in pairwise(bounds)])


def from_pieces(pieces):
    return dd.from_delayed(
        [dask.delayed(piece) for piece in pieces], meta=pieces[-1].iloc[:0], verify_meta=False
    )


@contextmanager
def forbid_computing():
    def refuse(*args, **options):
        raise AssertionError("a Dask collection was computed")

    with dask.config.set(scheduler=refuse):
        yield


def stop_once(workers, marker, work, blocks):
    """A pass in which the first of the test's own worker processes to get here dies, with all that it holds.

    It is here, rather than in a test module, so that the workers can import it.
    """
    assert os.getpid() in workers
    with suppress(FileExistsError), marker.open("x") as file:
        print(os.getpid(), file=file, flush=True)
        os._exit(1)
    return work(blocks)
