"""A survey's design as the user states it, before it meets any data."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from covastats.errors import CovastatsError, DataError, check_option, listing

Lonely: TypeAlias = Literal["error", "adjust", "certainty"]
ReplicateMethod: TypeAlias = Literal["JK1", "JKn", "BRR", "Fay", "bootstrap", "SDR", "other"]

# The vectors from which errors are linearised.
LAYOUT = ("strata", "psu", "fpc")


@dataclass(frozen=True, eq=False, repr=False)
class SurveyDesign:
    """How a survey's sample was drawn: its weights, and either its strata and PSUs or its replicate weights.

    Give it to a model as ``survey=``, with all the survey's rows. Errors are linearised [1]_, or come from
    refits under the replicate weights.

    Parameters
    ----------
    weights : str or array-like, optional
        Inverse inclusion probabilities. Like ``strata``, ``psu`` and ``fpc``, a column name or one value for
        each row.
    strata : str or array-like, optional
        Stratum ids. By default there is one stratum.
    psu : str or array-like, optional
        The ids of the primary sampling units, which are nested in the strata: PSU 1 of two strata is two PSUs.
        By default each row is a PSU.
    fpc : str or array-like, optional
        The number of PSUs in each stratum's population or, if no value is above 1, the fraction sampled.
        By default PSUs are taken as drawn with replacement.
    lonely : {"error", "adjust", "certainty"}
        For a stratum with one PSU. ``"adjust"`` measures its total from the grand mean, which is conservative.
        Under ``"certainty"`` it adds no variance.
    replicates : list of str, str or table, optional
        The columns of replicate weights, a pattern for their names such as ``"rep*"``, or a table of rows by
        replicates. They are full weights, not multipliers of ``weights``.
    method : {"JK1", "JKn", "BRR", "Fay", "bootstrap", "SDR", "other"}, optional
        How the R replicates were made. In that order, ``scale`` is (R - 1) / R, 1, 1 / R, 1 / (R (1 - rho)^2),
        1 / (R - 1), 4 / R and 1.
    rho : float, optional
        Fay's coefficient.
    scale, rscales : float or sequence of float, optional
        The covariance is ``scale`` times the sum of ``rscales`` (b_r - c)(b_r - c)' over the replicates'
        estimates b_r. ``"JKn"`` needs ``rscales``, and ``"other"`` one of the two.
    mse : bool
        Whether c is the full sample's estimate, in place of the replicates' mean.

    References
    ----------
    .. [1] Binder (1983), "On the variances of asymptotically normal estimators from complex surveys",
       International Statistical Review 51, 279-292.

    Examples
    --------
    >>> import covastats as cs
    >>> cs.SurveyDesign(weights="wt", strata="stratum", psu="psu")
    SurveyDesign(weights='wt', strata='stratum', psu='psu')
    >>> cs.SurveyDesign(weights="wt", replicates="rep*", method="Fay", rho=0.3)
    SurveyDesign(weights='wt', replicates='rep*', method='Fay', rho=0.3)
    """

    weights: Any = None
    _: KW_ONLY
    strata: Any = None
    psu: Any = None
    fpc: Any = None
    lonely: Lonely = "error"
    replicates: Any = None
    method: ReplicateMethod | None = None
    rho: float | None = None
    scale: float | None = None
    rscales: Any = None
    mse: bool = False

    def __post_init__(self) -> None:
        check_option("lonely", self.lonely, get_args(Lonely))
        check_option("mse", self.mse, (False, True))
        if self.replicates is None:
            self._check_layout()
        else:
            self._check_replication()

    def __repr__(self) -> str:
        shown = (f"{name}={_brief(getattr(self, name))}" for name in self._given())
        return f"SurveyDesign({', '.join(shown)})"

    def _given(self, *names: str) -> list[str]:
        """Those of the arguments, or of all, that differ from their defaults."""
        given = []
        for field in fields(self):
            value = getattr(self, field.name)
            is_default = value is None if field.default is None else value == field.default
            if not is_default and (not names or field.name in names):
                given.append(field.name)
        return given

    def _check_layout(self) -> None:
        if stray := self._given("method", "rho", "scale", "rscales", "mse"):
            raise CovastatsError(
                f"The design's {stray[0]} describes replicate weights. Give replicates= too."
            )
        if not self._given("weights", *LAYOUT):
            raise CovastatsError("A survey design needs weights=, strata=, psu= or replicates=.")
        if self.weights is None and self.fpc is not None and self.strata is not None:
            raise CovastatsError(
                "Strata with their own fpc may be sampled at different rates. Give the design's weights= too."
            )

    def _check_replication(self) -> None:
        if stray := self._given(*LAYOUT, "lonely"):
            raise CovastatsError(
                f"Replicate weights already carry the strata, PSUs and fpc. Give replicates= or {stray[0]}=, not both."
            )
        if self.weights is None:
            raise CovastatsError("Replicate weights need the full sample's weights= too.")
        methods = get_args(ReplicateMethod)
        if self.method not in methods:
            given = "" if self.method is None else f", not {self.method!r}"
            raise CovastatsError(f"Replicate weights need their method, one of {listing(methods)}{given}.")
        if self.method == "Fay" and not (_is_number(self.rho) and 0 <= (self.rho or 0) < 1):
            raise CovastatsError(f"Fay's method needs rho=, at least 0 and below 1, not {self.rho!r}.")
        if self.method != "Fay" and self.rho is not None:
            raise CovastatsError(f"rho= belongs to Fay's method, not to {self.method!r}.")
        if self.scale is not None and not (_is_number(self.scale) and 0 < self.scale < np.inf):
            raise CovastatsError(f"scale= must be a finite number above 0, not {self.scale!r}.")
        if self.method == "JKn" and self.rscales is None:
            raise CovastatsError(
                "The method 'JKn' needs rscales=: for each replicate, (n - 1) / n if its stratum has n PSUs."
            )
        if self.method == "other" and self.scale is None and self.rscales is None:
            raise CovastatsError(
                "The method 'other' needs scale= or rscales=, from the survey's documentation."
            )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _brief(value: Any) -> str:
    if isinstance(value, str | Real):
        return repr(value)
    return f"[{listing(value, 3)}]" if isinstance(value, list | tuple) else f"<{type(value).__name__}>"


def replicate_columns(design: SurveyDesign, names: Sequence[str]) -> list[str] | None:
    """The replicate weights' columns, in a table that has these ``names``; None if they are not given by name."""
    given = design.replicates
    if isinstance(given, str):
        full = design.weights if isinstance(design.weights, str) else getattr(design.weights, "name", None)
        matched = [name for name in names if name != full and fnmatchcase(name, given)]
        if not matched:
            raise DataError(
                f"No column of the data matches the replicate weights' pattern {given!r}, in which * stands for "
                f"any text. It has {listing(names, 20) or 'none'}."
            )
        return matched
    is_list = isinstance(given, Iterable) and len(getattr(given, "shape", [0])) == 1
    return list(map(str, given)) if is_list and all(isinstance(name, str) for name in given) else None


def replicate_scales(design: SurveyDesign, n_replicates: int) -> tuple[float, tuple[float, ...]]:
    """The design's ``scale``, and its ``rscales`` for each of so many replicates, with the defaults of R's survey."""
    defaults = {
        "JK1": (n_replicates - 1) / n_replicates,
        "BRR": 1 / n_replicates,
        "Fay": 1 / (n_replicates * (1 - (design.rho or 0)) ** 2),
        "bootstrap": 1 / (n_replicates - 1),
        "SDR": 4 / n_replicates,
    }
    scale = defaults.get(str(design.method), 1.0) if design.scale is None else design.scale
    try:
        rscales = np.asarray(1.0 if design.rscales is None else design.rscales, dtype=float)
    except (TypeError, ValueError):
        raise CovastatsError(f"rscales= must hold numbers, not {_brief(design.rscales)}.") from None
    if rscales.shape not in ((), (1,), (n_replicates,)):
        raise CovastatsError(
            f"rscales= has {rscales.size:,} values, but there are {n_replicates:,} replicates."
        )
    if not (np.isfinite(rscales).all() and rscales.min() >= 0 and rscales.any()):
        raise CovastatsError("rscales= must be finite, zero or more, and not all zero.")
    return float(scale), tuple(np.broadcast_to(rscales, n_replicates).tolist())
