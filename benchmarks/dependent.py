"""Clustered and survey data, beside R's survey and clubSandwich where they are installed."""

import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.linalg import circulant

import covastats as cs
from benchmarks import shapes
from benchmarks.harness import Race, Timed, best_time, has_r, limit, seconds

SCRIPT = Path(__file__).with_name("dependent.R")
N_STRATA, N_REPLICATES, RHO = 79, 80, 0.5


def dependent():
    """A chain with N = 100,000, K = 5 and d = 20, unless stated, from a table to errors and degrees of freedom."""
    if has_r("survey"):
        yield from _surveys()
    yield from _clusters()


def _table(n_rows, n_columns):
    """The rows, and the formula that uses them all."""
    shape = shapes.gaussian(n_rows, 5, n_columns)
    table = pd.DataFrame(shape.x[:, 1:]).add_prefix("x")
    return table.assign(y=shape.y), "y ~ " + " + ".join(table)


def _answer(results):
    return results.tidy()[["estimate", "std_err", "df"]]


def _half_samples():
    """Strata by replicates: balanced signs, by Paley's construction of a Hadamard matrix from a prime."""
    is_square = np.isin(np.arange(N_STRATA), np.arange(N_STRATA) ** 2 % N_STRATA)
    return np.column_stack([-np.ones(N_STRATA), circulant(2 * is_square - 1)])


def _survey_rows():
    table, formula = _table(100_000, 20)
    rng = np.random.default_rng(0)
    stratum, psu = np.divmod(rng.integers(2 * N_STRATA, size=len(table)), 2)
    table = table.assign(stratum=stratum, psu=psu, weight=rng.lognormal(3, 0.5, len(table)))
    signs = _half_samples()[stratum] * (1 - 2 * psu[:, None])
    replicates = pd.DataFrame((1 + (1 - RHO) * signs) * table[["weight"]].to_numpy()).add_prefix("rep")
    return table, replicates, formula


def _surveys():
    table, replicates, formula = _survey_rows()

    def fit(rows, **design):
        return _answer(cs.COVA.from_formula(formula, rows, survey=cs.SurveyDesign("weight", **design)).fit())

    def race(name, job, rows, tolerance, **design):
        peers = {"svyglm loop": partial(_in_r, job, rows, formula)}
        return Race(name, partial(fit, rows, **design), peers, 40, tolerance).run()

    # svyglm's linearised errors use the weights of its last step but one, and so differ in the fifth digit.
    name = f"Survey, linearised, {N_STRATA} strata (gap at the peer's tolerance)"
    yield from race(name, "linearised", table, 1e-3, strata="stratum", psu="psu")
    fay = {"replicates": list(replicates), "method": "Fay", "rho": RHO}
    yield from race(
        f"Survey, {N_REPLICATES} Fay replicates", "replicates", table.join(replicates), 1e-6, **fay
    )


def _clusters():
    def fit(table, formula, cov_type):
        return _answer(cs.COVA.from_formula(formula, table).fit(groups="cluster", cov_type=cov_type))

    def clustered(n_rows, n_columns, n_clusters):
        table, formula = _table(n_rows, n_columns)
        return table.assign(cluster=np.random.default_rng(0).permutation(n_rows) % n_clusters), formula

    for n_rows, n_clusters in ((100_000, 20), (100_000, 100_000), (500_000, 100_000)):
        data = clustered(n_rows, 20, n_clusters)
        ours, plain = (best_time(partial(fit, *data, kind), fewest=2)[0] for kind in ("CR2", "cluster"))
        name = f"CR2, {n_clusters:,} clusters, N = {n_rows:,}"
        yield limit(name, seconds(ours), f'cov_type="cluster" {seconds(plain)}', ours / plain, 3)
    if has_r("clubSandwich"):
        data = clustered(5000, 20, 20)
        peers = {"clubSandwich loop": partial(_in_r, "CR2", *data)}
        yield from Race("CR2, 20 clusters, N = 5,000", partial(fit, *data, "CR2"), peers).run()


def _in_r(job, table, formula):
    """R's answer, and its own time for the job, which leaves out starting R and reading the table."""
    with TemporaryDirectory() as folder:
        rows, answer = Path(folder, "rows"), Path(folder, "answer.csv")
        table.to_numpy(dtype=float).tofile(rows)
        command = ["Rscript", SCRIPT, job, formula, rows, ",".join(table), answer]
        taken = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return Timed(float(taken), pd.read_csv(answer))
