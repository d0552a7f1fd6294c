"""Which stages, on which rows, rest on a coefficient that is aliased or infinite."""

import numpy as np

from covastats.arrays import Array, Matrix
from covastats.errors import SeparationWarning, listing, warn
from covastats.inference.fit import Fit, sizes
from covastats.inference.probabilities import Nonestimable
from covastats.linalg import project

ALIASED, INFINITE = 0, 1
_ROUNDING = 1e-7


class Estimability:
    """For each kind of doubt and each stage that has it, one direction on which the doubtful rows load.

    It is a generic combination of all the stage's directions, so hundreds of absent levels cost no more
    than one.
    """

    def __init__(self, fit: Fit, nonestimable: Nonestimable) -> None:
        fits, max_abs = fit.solution.fits, fit.columns.max_abs
        aliased = fit.solution.aliased_stages if nonestimable == "nan" else ()
        spans = {(ALIASED, s): fits[s].null_space for s in aliased}
        for s, stage in enumerate(fits):
            if stage.infinite_directions is not None:
                spans[INFINITE, s] = stage.infinite_directions.reshape(-1, len(max_abs))
        self.shape = (2, len(fits))
        self.kinds, self.stages = np.array(list(spans), dtype=np.intp).reshape(-1, 2).T
        self.directions = np.array([_generic(span, max_abs) for span in spans.values()]).reshape(
            -1, len(max_abs)
        )

    def __bool__(self) -> bool:
        return bool(len(self.directions))

    def loads(self, z: Matrix, columns: Array | slice = slice(None)) -> Array:
        """Each row's load on each direction, above the size of its terms. Loads of parts of z add up."""
        if not self:
            return np.empty((2, 0, 1))
        directions = self.directions[:, columns]
        return np.array([project(z, directions), project(abs(z), np.abs(directions))])

    def by_row(self, loads: Array) -> Array:
        """Kinds by stages by rows: where there is doubt."""
        out = np.zeros((*self.shape, loads.shape[2]), dtype=bool)
        out[self.kinds, self.stages] = _beyond_rounding(loads)
        return out

    def count(self, loads: Array, at_risk: Array | None = None) -> Array:
        """Kinds by stages: the number of rows in doubt, of those ``at_risk`` (stages by rows) if that is given."""
        out = np.zeros(self.shape)
        if self:
            in_doubt = _beyond_rounding(loads) & (True if at_risk is None else at_risk[self.stages])
            out[self.kinds, self.stages] = in_doubt.sum(axis=1)
        return out


def _beyond_rounding(loads: Array) -> Array:
    return np.abs(loads[0]) > _ROUNDING * loads[1]


def _generic(span: Array, max_abs: Array) -> Array:
    largest = np.abs(span * sizes(max_abs)).max(axis=1)
    return (np.random.default_rng(0).uniform(1, 2, len(span)) / sizes(largest)) @ span


def warn_infinite(fit: Fit, what: str) -> None:
    """Say why the errors of ``what`` are NaN."""
    names = [
        stage.name
        for stage, own in zip(fit.stages, fit.solution.fits, strict=True)
        if own.infinite_directions is not None
    ]
    warn(
        f"The errors of {what} are NaN, because they depend on an infinite coefficient of the separated stage "
        f'{listing(names, 3)}. The estimates are limits; method="auto" gives finite ones, with errors.',
        SeparationWarning,
    )
