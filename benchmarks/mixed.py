"""Random intercepts, beside gpboost and R's lme4 and glmmTMB where they are installed."""

import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

import covastats as cs
from benchmarks.harness import Race, Timed, best_time, has_r, limit, peak_bytes, seconds

SCRIPT = Path(__file__).with_name("mixed.R")
CHEMISTRY = "score ~ gcsecnt + gender + age + (1 | school)"
AGGRESSION = "resp ~ Anger + Gender + btype + situ + (1 | id)"


def mixed():
    """From a table to coefficients and errors, by our default quadrature. Gaps are in standard errors."""
    if has_r("mlmRev"):
        yield from _chemistry(_in_r("Chem97").answer)
    if has_r("glmmTMB"):
        rows = _in_r("VerbAgg").answer
        ours = partial(_fit, AGGRESSION, rows, random="correlated")
        name = "VerbAgg, two correlated stages (gap from Laplace's bias)"
        yield from Race(name, ours, {"glmmTMB, Laplace": partial(_in_r, "glmmTMB")}, 10, 0.1, _gap).run()
    yield from _growth()


def _fit(formula, rows, **options):
    return cs.COVA.from_formula(formula, rows, **options).fit().tidy()


def _gap(ours, theirs):
    """The largest difference between coefficients, in their errors. The terms come in the same order."""
    return float(
        np.max(np.abs(ours["estimate"].to_numpy() - theirs["estimate"].to_numpy()) / ours["std_err"])
    )


def _chemistry(rows):
    rows = rows.assign(gender=pd.Categorical(rows["gender"], ["M", "F"]))  # R's order of levels
    others = {}
    if find_spec("gpboost"):
        others["gpboost loop, Laplace"] = partial(_gpboost_loop, rows), 2
    else:
        print("Skipping the row that needs gpboost.", file=sys.stderr)
    peers = {"glmer loop, 9 points": partial(_in_r, "glmer")}
    name = "Chem97, a chain of 5 stages in 2,410 schools"
    yield from Race(name, partial(_fit, CHEMISTRY, rows), peers, 100, 0.01, _gap, others).run()


def _gpboost_loop(rows):
    import gpboost

    x = np.column_stack([np.ones(len(rows)), rows["gcsecnt"], rows["gender"] == "M", rows["age"]])
    found = []
    for score in np.unique(rows["score"])[:-1]:
        own = (rows["score"] >= score).to_numpy()
        model = gpboost.GPModel(group_data=rows["school"][own].to_numpy(), likelihood="bernoulli_logit")
        model.fit(y=(rows["score"][own] == score).to_numpy(float), X=x[own])
        found.append(model.get_coef(std_err=True))
    return found


def _simulated(n_rows):
    """A chain of three classes on five predictors, in groups of about ten that are scattered over the table."""
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(n_rows, 5)), rng.integers(n_rows // 10, size=n_rows)
    logits = x @ rng.normal(0, 0.4, (5, 2)) - 0.5 + rng.normal(0, 0.8, (n_rows // 10, 2))[g]
    stops = np.column_stack([rng.random(logits.shape) < expit(logits), np.ones(n_rows, dtype=bool)])
    return pd.DataFrame(x).add_prefix("x").assign(y=stops.argmax(axis=1), g=g)


def _growth():
    for random in ("independent", "shared", "correlated"):
        jobs = [partial(_fit, "y ~ . + (1 | g)", _simulated(n), random=random) for n in (100_000, 1_000_000)]
        few, many = (best_time(job)[0] for job in jobs)
        name = f"Random intercepts, {random}, 1e6 rows in 1e5 groups"
        yield limit(f"{name}: time", seconds(many), f"a tenth of both {seconds(few)}", many / few, 12)
        few, many = (peak_bytes(job) / 1e6 for job in jobs)
        yield limit(f"{name}: memory", f"{many:.0f} MB", f"a tenth of both {few:.0f} MB", many / few, 12)


def _in_r(job):
    """R's answer, and its own time for the job, which leaves out starting R and loading its packages."""
    with TemporaryDirectory() as folder:
        answer = Path(folder, "answer.csv")
        done = subprocess.run(["Rscript", SCRIPT, job, answer], capture_output=True, text=True, check=True)
        return Timed(float(done.stdout), pd.read_csv(answer))
