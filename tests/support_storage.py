"""Models of every kind to save, and what a loaded one must give."""

import json
import warnings
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import sparse

import covastats as cs
from covastats.errors import CovastatsWarning
from covastats.storage.file import checksum

TREE = "(a,((b,c)inner,d)rest)"
BUSHY = "(a,(b,c,d)rest)"


@cache
def table():
    rng, n = np.random.default_rng(0), 300
    x = rng.normal(size=n)
    y = np.array(list("abcd"))[np.argmax(np.outer(x, [0, 0.5, 1, -0.5]) + rng.gumbel(size=(n, 4)), axis=1)]
    data = pd.DataFrame({"y": y, "x": x, "g": rng.choice(list("uvw"), n), "id": rng.integers(40, size=n)})
    return data.assign(
        year=rng.integers(1990, 2020, n),
        n=rng.integers(0, 4, n),
        w=rng.uniform(0.5, 2, n),
        holed=np.where(rng.random(n) < 0.05, np.nan, rng.normal(size=n)),
        site=data["id"].where(rng.random(n) > 0.03),
        only_a=1.0 * ((y == "a") & (x > 0)),
        part=np.where(np.isin(y, ["b", "c"]) & (rng.random(n) < 0.2), "inner", y),
        tell=x + 50 * (y == "a"),
    )


def arrays():
    data = table()
    return data["y"].to_numpy(), np.column_stack([np.ones(len(data)), data["holed"], data["year"]])


def _formula(kind, formula, fit=None, **options):
    return lambda: kind.from_formula(formula, table(), **options).fit(**(fit or {}))


RICH = "part ~ bs(x, df=4) + g + scale(holed) + only_a"
CASES = {
    "chain": _formula(cs.COVA, "y ~ x + g"),
    "bushy": _formula(cs.COVA, "y ~ x * g + year + I(year**2)", tree=BUSHY),
    "no intercept": _formula(cs.COVA, "y ~ 0 + x"),
    "shared": _formula(cs.COVA, "y ~ x + g", parallel=["g"]),
    "shared, separated": _formula(cs.COVA, "y ~ x + only_a", {"method": "ml"}, parallel=True),
    "stage formulas": _formula(cs.COVA, "y ~ x", tree=TREE, stage_formulas={"inner": "g + holed", 0: "1"}),
    "rich": _formula(cs.COVA, RICH, {"groups": "site"}, tree=TREE, freq_weights="n"),
    "quasi-separated": _formula(cs.COVA, "y ~ x + only_a", {"method": "ml"}),
    "separated": _formula(cs.COVA, "y ~ tell", {"method": "ml"}),
    "firth": _formula(cs.COVA, "y ~ x", {"method": "firth"}, tree=BUSHY),
    "searched": _formula(cs.COVA, "y ~ x", tree=cs.Tree.parse(TREE).as_searched()),
    "HC0": _formula(cs.COVA, "y ~ x", {"cov_type": "HC0"}),
    "sampled": _formula(cs.Softmax, "y ~ x + g", sampling_weights="w"),
    "ridge": _formula(cs.COVA, "y ~ x + year", {"l2": 3.0}, tree=BUSHY),
    "chosen ridge": _formula(cs.Softmax, "y ~ x", {"l2": "cv"}),
    "ova": _formula(cs.OVA, "y ~ x + g"),
    "ova, clustered": _formula(cs.OVA, "y ~ x", {"groups": "id"}),
    "computed response": _formula(cs.Softmax, "I(x > 0) ~ g"),
    "lcova": _formula(cs.LCOVA, "y ~ x"),
    "lcova, moved": _formula(cs.LCOVA, "part ~ x", {"strength": {0: 5.0}, "groups": "id"}, tree=TREE),
    "lcova, wide": _formula(cs.LCOVA, "y ~ x", {"strength": 10.0}, width=2),
    "arrays": lambda: cs.COVA(*arrays()).fit(),
    "sparse": lambda: cs.OVA(arrays()[0], sparse.csr_array(arrays()[1][:, ::2])).fit(l2=1.0),
}


@cache
def fitted(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CovastatsWarning)
        return CASES[case]()


def rows_of(case):
    """The rows of the fit, and some to predict."""
    if case not in ("arrays", "sparse"):
        return table(), table().head(40)
    endog, exog = arrays()
    exog = exog if case == "arrays" else sparse.csr_array(exog[:, ::2])
    return (endog, exog), exog[:40]


def outputs(results, new):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CovastatsWarning)
        return {
            "tidy": results.tidy(),
            "stages": results.stage_table(),
            "prob": results.predict(new),
            "intervals": results.get_prediction(new).summary_frame(),
            "summary": pd.DataFrame({"line": str(results.summary()).splitlines()}),
        }


def assert_same(found, expected, **tolerance):
    for name, frame in expected.items():
        pd.testing.assert_frame_equal(found[name], frame, check_exact=not tolerance, obj=name, **tolerance)


def saved_text(results):
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        results.save(path)
        return path.read_text()


def forge(path, document):
    """Write a changed document with a checksum that fits, so that the checks behind it are reached."""
    path.write_text(json.dumps({**document, "checksum": checksum(document["model"])}))
    return path
