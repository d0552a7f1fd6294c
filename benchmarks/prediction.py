"""LCOVAClassifier() and cs.recalibrate against stock classifiers, by test log-loss. Times are CPU on one thread."""

import io
import shutil
import subprocess
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import gmean
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold
from statsmodels.datasets import anes96, fair

import covastats as cs
from benchmarks.harness import limit, seconds, verdict
from benchmarks.rivals import NAMES, RIVALS, Score, Split, load, row_losses, score
from covastats.sklearn import LCOVAClassifier

STOCK = ("MLP", "LightGBM")
LINEAR = "LogisticRegressionCV"
# None of these played a part in the design of the recipe. Each has its R package, its response and any columns to drop.
R_SETS = {
    "Ionosphere": ("mlbench", "Class"),
    "PimaIndiansDiabetes": ("mlbench", "diabetes"),
    "HouseVotes84": ("mlbench", "Class"),
    "Shuttle": ("mlbench", "Class"),
    "Chile": ("carData", "vote"),
    "BEPS": ("carData", "vote"),
    "Womenlf": ("carData", "partic"),
    "penguins": ("palmerpenguins", "species", "island"),
    "spam": ("kernlab", "type"),
}
FEW_ROWS = 1000


def lcova(x, y):
    return LCOVAClassifier().fit(x, y)


def warm_up():
    """Loads the compiled kernels, which would otherwise count against the first data set."""
    lcova(*datasets.load_wine(return_X_y=True))


@cache
def rival_score(name, rival):
    return score(RIVALS[rival], load(name))


def paired(ours, theirs):
    """The mean difference of two classifiers' losses, in its standard errors."""
    gaps = ours - theirs
    return gaps.mean() / max(gaps.std(ddof=1) / np.sqrt(len(gaps)), 1e-12)


def race(name, ours, rivals):
    """A row of the table, and our loss over the better of the stock rivals'."""
    ratio = ours.loss / min(rivals[rival].loss for rival in STOCK)
    peers = "; ".join(f"{rival} {each.loss:.3f}" for rival, each in rivals.items())
    errors = paired(ours.losses, rivals[LINEAR].losses)
    own = f"{ours.loss:.3f} in {seconds(ours.seconds)}"
    return (name, own, peers, f"{ratio:.2f}", "gap at most 2", f"{errors:+.1f}", verdict(errors <= 2)), ratio


def public_sets():
    """`LCOVAClassifier()`'s test log-loss on eight public sets. The ratio is to the better of the MLP and LightGBM.
    The gap is its excess over `LogisticRegressionCV`'s, in paired standard errors."""
    warm_up()
    ratios, our_time, their_time = {}, 0.0, 0.0
    for name in NAMES:
        ours, rivals = score(lcova, load(name)), {rival: rival_score(name, rival) for rival in RIVALS}
        row, ratios[name] = race(name, ours, rivals)
        our_time += ours.seconds
        their_time += sum(rivals[rival].seconds for rival in STOCK)
        yield row
    del ratios["vowel"]
    yield limit("Geometric mean, without vowel", "", "", gmean(list(ratios.values())), 0.8)
    yield limit(
        "Total time", seconds(our_time), f"both rivals {seconds(their_time)}", our_time / their_time, 1
    )


def from_table(table, response, *dropped):
    """Factors become dummies, and a missing number its column's median."""
    table = table.dropna(subset=response)
    x = pd.get_dummies(table.drop(columns=[response, *dropped]))
    return x.fillna(x.median()).to_numpy(float), np.unique(table[response], return_inverse=True)[1]


def unseen_data():
    """Names with predictors and classes. R's sets are left out where R or their package is missing."""
    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield f"scikit-learn's {name}", *getattr(datasets, f"load_{name}")(return_X_y=True)
    yield "statsmodels' anes96", *from_table(anes96.load_pandas().data, "PID", "vote")
    yield "statsmodels' fair", *from_table(fair.load_pandas().data, "rate_marriage")
    for name, (package, *columns) in R_SETS.items() if shutil.which("Rscript") else ():
        code = f"suppressWarnings(data({name}, package='{package}')); write.csv({name}, row.names=FALSE)"
        done = subprocess.run(["Rscript", "-e", code], capture_output=True, text=True)
        if not done.returncode:
            yield f"{package}'s {name}", *from_table(pd.read_csv(io.StringIO(done.stdout)), *columns)


def splits(x, y, n_folds):
    """Every fold of few rows, or else the first."""
    folds = list(StratifiedKFold(n_folds, shuffle=True, random_state=0).split(x, y))
    return [
        Split(x[kept], y[kept], x[held], y[held]) for kept, held in folds[: 1 if len(y) > FEW_ROWS else None]
    ]


def pooled_score(fit, parts):
    losses, times, prob = zip(*(score(fit, part) for part in parts), strict=True)
    return Score(np.concatenate(losses), sum(times), np.concatenate(prob))


def unseen_sets():
    """The same on data that played no part in the recipe's design. A third of the rows is held out; of 1,000 rows or
    fewer, each third in turn."""
    warm_up()
    ratios, linear = [], []
    for name, x, y in unseen_data():
        parts = splits(x, y, 3)
        ours, rivals = (
            pooled_score(lcova, parts),
            {rival: pooled_score(fit, parts) for rival, fit in RIVALS.items()},
        )
        row, ratio = race(f"{name}, {len(y):,} by {x.shape[1]}", ours, rivals)
        ratios.append(ratio)
        linear.append(ours.loss / rivals[LINEAR].loss)
        yield row
    yield limit("Geometric mean", "", "the better stock rival", gmean(ratios), 0.8)
    yield limit("", "", LINEAR, gmean(linear), 1)


def scenarios():
    """`LCOVAClassifier()`'s regret in nats in the paper's scenarios, at 100,000 rows."""
    for name in "AB":
        population = cs.scenario(name)
        split = Split(*population.sample(100_000, rng=0), *population.sample(100_000, rng=1))
        truth, ours = population.posterior(split.x_test), score(lcova, split)
        plain = score(LCOVAClassifier(width=1, basis="linear", l2=0.0, strength=np.inf).fit, split)
        regret, softmax_regret = (cs.regret(truth, each.prob).total for each in (ours, plain))
        own, peer = f"{regret:.4f} in {seconds(ours.seconds)}", f"Softmax {softmax_regret:.4f}"
        if name == "A":
            yield limit("Scenario A: regret above Softmax's", own, peer, regret - softmax_regret, 0.002)
        else:
            yield limit("Scenario B: regret", own, peer, regret, 0.13)


def tempered(y, q, q_new):
    """The new probabilities at the one temperature that suits the old best."""

    def at(prob, log_temperature):
        return softmax(np.log(np.maximum(prob, 1e-300)) / np.exp(log_temperature), axis=1)

    best = minimize_scalar(lambda value: row_losses(at(q, value), y).mean(), bounds=(-4, 4))
    return at(q_new, best.x)


def against_temperature(job, y, q, y_test, q_test, most):
    ours = row_losses(cs.recalibrate(y, q).predict(q_test).to_numpy(), y_test)
    theirs = row_losses(tempered(y, q, q_test), y_test)
    errors, peer = paired(ours, theirs), f"one temperature {theirs.mean():.3f}"
    ratio = f"{ours.mean() / theirs.mean():.3f}"
    return (
        job,
        f"{ours.mean():.3f}",
        peer,
        ratio,
        f"gap at most {most}",
        f"{errors:+.1f}",
        verdict(errors <= most),
    )


def miscalibrated(n_rows, seed):
    """Labels, and probabilities whose three stages' log-odds are the true ones times 3, 1 and 0.4."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(0, 2, (n_rows, 3))

    def chain(slopes):
        first = 1 / (1 + np.exp(-log_odds * slopes))
        return np.c_[first, np.ones(n_rows)] * np.c_[np.ones(n_rows), np.cumprod(1 - first, axis=1)]

    return rng.multinomial(1, chain(1)).argmax(axis=1), chain([3, 1, 0.4])


def recalibration():
    """`cs.recalibrate`'s test log-loss. It learns from the rivals' predictions of held-out training rows. The gap is
    its excess over one temperature's, in paired standard errors."""
    job = "Simulated stages, miscalibrated differently"
    yield against_temperature(job, *miscalibrated(2000, 0), *miscalibrated(20_000, 1), -2)
    ratios = {rival: [] for rival in STOCK}
    for name in NAMES:
        data = load(name)
        parts = splits(data.x, data.y, 5)
        y = np.concatenate([part.y_test for part in parts])
        q = {rival: pooled_score(RIVALS[rival], parts).prob for rival in STOCK}
        q_test = {rival: rival_score(name, rival).prob for rival in STOCK}
        stacked = row_losses(cs.recalibrate(y, q).predict(q_test).to_numpy(), data.y_test).mean()
        for rival in STOCK:
            yield against_temperature(f"{name}, {rival}", y, q[rival], data.y_test, q_test[rival], 2)
            ratios[rival].append(stacked / rival_score(name, rival).loss)
    for rival, own in ratios.items():
        yield limit("A stack of both, in geometric mean", "", rival, gmean(own), 1)
