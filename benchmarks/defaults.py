"""The scikit-learn classifiers as they come, beside a ridge Softmax that is tuned by cross-validation."""

import numpy as np

from benchmarks import rivals, shapes
from benchmarks.harness import best_time, limit, seconds, verdict
from covastats.sklearn import COVAClassifier, OVAClassifier

KINDS = (COVAClassifier, OVAClassifier)
MOST_LOSS = 1.15
# Deciding that no ridge is needed may cost no more than noise in the timing.
MOST_OVERHEAD = 1.1


def defaults():
    """Test log-loss and CPU time on one thread. A set's ratio is of times, and a mean's is of log-losses."""
    splits = {name: rivals.load(name) for name in rivals.NAMES}
    theirs = {name: rivals.score(rivals.logistic, split) for name, split in splits.items()}
    for kind in KINDS:
        ratios = []
        for name, split in splits.items():
            # The first run may have to load or compile kernels.
            ours = min((rivals.score(kind().fit, split) for _ in range(2)), key=lambda score: score.seconds)
            speed = theirs[name].seconds / ours.seconds
            ratios.append(ours.loss / theirs[name].loss)
            peer = f"LogisticRegressionCV {_cell(theirs[name])}"
            yield (
                f"{kind.__name__}(), {name}",
                _cell(ours),
                peer,
                f"{speed:.3g}",
                "1",
                "",
                verdict(speed >= 1),
            )
        mean = np.exp(np.log(ratios).mean())
        yield limit(f"{kind.__name__}(), geometric mean", "", "LogisticRegressionCV", mean, MOST_LOSS)
    yield _large_and_narrow()


def _cell(score):
    return f"{score.loss:.3f} in {seconds(score.seconds)}"


def _large_and_narrow():
    shape = shapes.gaussian(100_000, 8, 20, balanced=True)
    x = np.ascontiguousarray(shape.x[:, 1:])
    ours, _ = best_time(lambda: COVAClassifier(tree=shape.tree).fit(x, shape.y))
    plain, _ = best_time(lambda: COVAClassifier(tree=shape.tree, l2=0).fit(x, shape.y))
    name = "COVAClassifier(), N = 100,000, K = 8, d = 20"
    return limit(name, seconds(ours), f"l2=0 {seconds(plain)}", ours / plain, MOST_OVERHEAD)
