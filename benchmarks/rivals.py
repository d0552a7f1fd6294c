"""The public data sets in benchmarks/data, and the stock classifiers that ours are set against on them."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

DATA = Path(__file__).parent / "data"
NAMES = ("letter", "satellite", "vehicle", "dna", "vowel", "soybean", "digits", "digits_pca")


class Split(NamedTuple):
    """Training and test rows, with the sorted classes coded 0, 1, ..."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


class Score(NamedTuple):
    """Each test row's log-loss in nats, the CPU seconds of fitting and predicting, and the probabilities."""

    losses: np.ndarray
    seconds: float
    prob: np.ndarray

    @property
    def loss(self):
        return float(self.losses.mean())


def load(name):
    """One of ``NAMES``, as its file splits it."""
    table = pd.read_csv(DATA / f"{name}.csv.gz")
    x = table.drop(columns=["y", "split"]).to_numpy(float)
    y = np.unique(table["y"], return_inverse=True)[1]
    test = (table["split"] == "test").to_numpy()
    return Split(x[~test], y[~test], x[test], y[test])


def mlp(x, y):
    """One hidden layer of 100 units on standardised columns, with less weight decay for many rows."""
    decay = 0.3 if len(x) <= 10_000 else 0.01
    network = MLPClassifier(hidden_layer_sizes=(100,), alpha=decay, max_iter=3000, random_state=0)
    return make_pipeline(StandardScaler(), network).fit(x, y)


def lightgbm(x, y):
    """Up to 500 boosted trees, which stop after 15 rounds without gain on 15% of the rows."""
    from lightgbm import LGBMClassifier, early_stopping

    x_kept, x_held, y_kept, y_held = train_test_split(x, y, test_size=0.15, stratify=y, random_state=0)
    trees = LGBMClassifier(
        n_estimators=500, colsample_bytree=0.5, reg_lambda=1, random_state=0, n_jobs=1, verbose=-1
    )
    return trees.fit(
        x_kept, y_kept, eval_X=x_held, eval_y=y_held, callbacks=[early_stopping(15, verbose=False)]
    )


def logistic(x, y):
    """A ridge Softmax on standardised columns, with the ridge chosen by five-fold log-loss."""
    softmax = LogisticRegressionCV(
        l1_ratios=(0,), scoring="neg_log_loss", max_iter=1000, use_legacy_attributes=False
    )
    return make_pipeline(StandardScaler(), softmax).fit(x, y)


RIVALS = {"MLP": mlp, "LightGBM": lightgbm, "LogisticRegressionCV": logistic}


def row_losses(prob, y):
    """Each row's log-loss, with probabilities clipped as scikit-learn's ``log_loss`` clips them."""
    return -np.log(np.maximum(prob[np.arange(len(y)), y], np.finfo(float).eps))


def score(fit, split):
    """How the classifier that ``fit(x, y)`` returns does on the test rows, with BLAS on one thread."""
    with threadpool_limits(1):
        start = time.process_time()
        prob = fit(split.x, split.y).predict_proba(split.x_test)
        seconds = time.process_time() - start
    return Score(row_losses(prob, split.y_test), seconds, prob)
