"""The default p-values and intervals of a separated Firth stage, which invert the penalised likelihood ratio.

Such a stage's likelihood is far from quadratic, so Wald's intervals cover far too seldom.
"""

from dataclasses import dataclass, field

import numpy as np

from covastats.arrays import Array
from covastats.errors import NotAvailableError
from covastats.inference.fit import Fit, Training

# A saved model holds the limits for this alpha.
SAVED_ALPHA = 0.05


@dataclass(eq=False)
class SeparatedInference:
    """Arrays are vectors by columns. ``profiled`` marks the coefficients for which Wald's numbers will not do.

    Those that are not ``affordable`` as well are NaN. The others are computed on first use.
    """

    fit: Fit
    training: Training | None
    profiled: Array
    affordable: Array
    known_pvalues: Array | None = None
    known_limits: dict[float, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, fit: Fit, training: Training | None) -> "SeparatedInference":
        """Every coefficient of a separated Firth stage, or where that is too slow, its infinite ones."""
        nothing = np.zeros(fit.solution.coef.shape, dtype=bool)
        is_separated = (own.estimator == "firth" and own.separation != "none" for own in fit.solution.fits)
        if training is None or fit.options.cov_type != "nonrobust" or not any(is_separated):
            return cls(fit, training, nothing, nothing)
        from covastats.inference.hypotheses.profile import plan_profiles

        return cls(fit, training, *plan_profiles(fit, training))

    def pvalues(self, wald: Array) -> Array:
        """The ``wald`` p-values, with those of the profiled coefficients replaced."""
        if not self.profiled.any():
            return wald
        if self.known_pvalues is None:
            from covastats.inference.hypotheses.profile import profile_pvalues

            self.known_pvalues = profile_pvalues(self.fit, self._rows(), self.affordable)
        return np.where(self.profiled, self.known_pvalues, wald)

    def limits(self, alpha: float, wald: Array) -> Array:
        """The same for the lower and upper limits of 1 - alpha intervals, which are stacked."""
        if not self.profiled.any():
            return wald
        if alpha not in self.known_limits:
            from covastats.inference.hypotheses.profile import profile_limits

            self.known_limits[alpha] = profile_limits(self.fit, self._rows(), alpha, self.affordable)
        return np.where(self.profiled, self.known_limits[alpha], wald)

    def _rows(self) -> Training:
        if self.training is None:
            raise NotAvailableError(
                f"A separated stage has profile intervals, and a saved model holds only the {1 - SAVED_ALPHA:.0%} "
                "ones. For other levels, load it with the rows of the fit: cs.load(path, data=table)."
            )
        return self.training

    @property
    def notes(self) -> list[str]:
        """Which numbers are profile ones, in sentences."""
        fit = self.fit
        separated = np.array(
            [own.estimator == "firth" and own.separation != "none" for own in fit.solution.fits]
        )
        if not separated.any() or fit.options.cov_type != "nonrobust":
            return []
        if not self.profiled.any():
            return [
                "This model was saved with Wald's p-values and intervals, which are poor under separation. "
                "Fit it again for penalised profile ones."
            ]
        estimated = np.array([own.estimated for own in fit.solution.fits]) & separated[:, None]
        which = "all" if self.profiled[estimated[fit.stage_of_vector]].all() else "the separating"
        notes = [
            f"Under separation, the p-values and intervals of {which} coefficients in a stage are penalised "
            "profile ones. They need not agree with z, nor be symmetric."
        ]
        if n_lacking := np.count_nonzero(self.profiled & ~self.affordable):
            notes.append(
                f"For {n_lacking:,} coefficients they would take minutes, and are left out. "
                'tidy(method="profile") computes them.'
            )
        return notes
