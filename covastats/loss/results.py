"""What ``regret``, ``audit``, ``ova_bound`` and Monte-Carlo runs return. Losses are in nats."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from covastats.errors import CovastatsError, check_option
from covastats.formatting import count, degrees_of_freedom, plain, plain_table, with_error
from covastats.hooks import Reportable
from covastats.inference.estimates import Diagonal, Estimates
from covastats.loss.calibration import CalibrationCurves
from covastats.loss.levels import Levels
from covastats.sample.means import Moments
from covastats.tree import Tree

_CONFUSIONS_SHOWN = 5


def mean_estimates(moments: Moments, *, exact: bool = False) -> Estimates:
    """The means with their errors, which are zero if they are ``exact``: taken over a whole population."""
    mean = moments.mean
    return Estimates(mean, Diagonal(np.zeros_like(mean) if exact else np.sqrt(moments.variance)))


def intervals(estimate: pd.Series, std_err: pd.Series, df: float, alpha: float) -> pd.DataFrame:
    """The limits of some means' intervals, under their labels."""
    low, high = Estimates(estimate.to_numpy(), Diagonal(std_err.to_numpy()), df).conf_int(alpha)
    return pd.DataFrame({"conf_low": low, "conf_high": high}, estimate.index)


class _Printed(Reportable, ABC):
    @abstractmethod
    def summary(self) -> str:
        """The result as text, which is also how it prints.

        Returns
        -------
        str
        """

    def __repr__(self) -> str:
        return self.summary()


def _is_whole(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _figure(value: float, std_err: float | None) -> str:
    return plain(with_error(value, std_err or 0.0))


def _size(nobs: float, n_dropped: int = 0, df: float = np.inf) -> str:
    dropped = f" ({count(n_dropped)} dropped for a missing cluster id)" if n_dropped else ""
    return f"n = {count(nobs)}{dropped}{degrees_of_freedom(df)}"


def _table(table: pd.DataFrame) -> str:
    return plain_table(table, max_rows=60)


@dataclass(frozen=True, repr=False, eq=False)
class Regret(_Printed):
    """E KL(P || Q) in nats, and its exact split by stage. `regret` and a population's ``regret`` return one.

    Attributes
    ----------
    total, std_err : float
        The regret, and its standard error.
    tree : Tree
        The tree by which it is split.
    stages : DataFrame
        By stage: ``weight`` (P of reaching it), ``regret`` (given that it is reached), their product
        ``contribution``, and that product's ``std_err``.
    trace : DataFrame or None
        For a Monte-Carlo run, the ``estimate`` and ``std_err`` as the ``draws`` grew.
    nobs : float
        The number of observations.
    n_dropped : int
        The number of rows left out for lack of a cluster id.
    df : float
        The degrees of freedom of the errors, which are infinite without clusters.

    Examples
    --------
    >>> import covastats as cs
    >>> cs.regret([[0.5, 0.25, 0.25]], [[0.25, 0.25, 0.5]]).stages["weight"].tolist()
    [1.0, 0.5]
    """

    total: float
    std_err: float
    tree: Tree
    nobs: float
    stages: pd.DataFrame
    trace: pd.DataFrame | None = None
    n_dropped: int = 0
    df: float = np.inf

    def summary(self) -> str:
        """The result as text, which is also how it prints.

        Returns
        -------
        str

        Examples
        --------
        >>> import covastats as cs
        >>> print(cs.regret([[0.5, 0.25, 0.25]], [[0.25, 0.25, 0.5]], weights=[1]).summary())
        Regret 0.173 nats, n = 1
        <BLANKLINE>
                     weight   regret  contribution  std_err
        stage
        0 vs {1, 2}   1.000   0.1438        0.1438        0
        1 vs 2       0.5000  0.05889       0.02945        0
        """
        head = f"Regret {_figure(self.total, self.std_err)}, {_size(self.nobs, self.n_dropped, self.df)}"
        return f"{head}\n\n{_table(self.stages)}"


@dataclass(frozen=True, repr=False, eq=False)
class Audit(_Printed):
    """A classifier's mean log-loss in nats on observed labels, and its exact split by stage. `audit` returns one.

    Attributes
    ----------
    total, std_err : float
        The mean log-loss, and its standard error.
    difference, difference_std_err : float or None
        The total minus the baseline's, which is negative where the classifier wins, and its paired error.
    tree : Tree
        The tree by which the loss is split.
    stages : DataFrame
        By stage: ``weight`` and ``rows`` (the share and number of rows that reach it), ``log_loss`` on those
        rows, ``contribution`` to the total and its ``std_err``, ``information_gain`` over the branch
        frequencies, and the ``calibration_error`` of its worst curve. A baseline adds ``baseline_log_loss``,
        the ``difference`` of the contributions and ``difference_std_err``.
    calibration : DataFrame
        For each occupied ``bin`` of each ``stage`` and ``branch``: its ``rows``, their mean ``predicted``
        probability, and the ``observed`` frequency with its ``std_err``.
    confidence : DataFrame
        The same for the most probable branch of each many-way stage.
    branches_seen : Series
        By stage, how many of its branches the rows took. With one, its gain and calibration say little.
    levels : DataFrame
        By level of the tree, from 1 for the root's branches down to the classes: its ``nodes``, the ``log_loss`` of
        telling those apart with its ``std_err``, and the ``accuracy`` of the most probable class's node with
        ``accuracy_std_err``. A baseline adds the ``difference`` in log-loss and ``difference_std_err``.
    hierarchical : DataFrame
        The ``estimate`` and ``std_err`` of hierarchical ``precision``, ``recall`` and ``f1``: the nodes that the
        paths to the predicted and the observed class share, over those on the first, on the second, and their mean.
    nobs : float
        The number of observations.
    n_dropped : int
        The number of rows left out for lack of a cluster id.
    df : float
        The degrees of freedom of the errors, which are infinite without clusters.

    Examples
    --------
    >>> import covastats as cs
    >>> result = cs.audit([0, 0, 0, 1], [[0.95, 0.05]] * 4)
    >>> result.calibration[["rows", "predicted", "observed"]]
       rows  predicted  observed
    0     4       0.95      0.75
    """

    total: float
    std_err: float
    tree: Tree
    nobs: float
    stages: pd.DataFrame
    _curves: CalibrationCurves
    _levels: Levels
    difference: float | None = None
    difference_std_err: float | None = None
    n_dropped: int = 0
    df: float = np.inf

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """Each branch's calibration curve."""
        return self._curves.of_branches()

    @cached_property
    def confidence(self) -> pd.DataFrame:
        """Each many-way stage's curve for its most probable branch."""
        return self._curves.of_confidence()

    @cached_property
    def branches_seen(self) -> pd.Series:
        """By stage, how many of its branches the rows took."""
        return pd.Series(self._levels.branches_seen(), self.stages.index, name="branches_seen")

    @cached_property
    def levels(self) -> pd.DataFrame:
        """Log-loss and accuracy at each level of the tree."""
        return self._levels.table()

    @cached_property
    def hierarchical(self) -> pd.DataFrame:
        """Hierarchical precision, recall and F1."""
        return self._levels.hierarchical()

    def confusions(self, level: int | None = None, top: int | None = 10) -> pd.DataFrame:
        """The commonest confusions: what was observed, against the most probable class.

        Parameters
        ----------
        level : int, optional
            Both are taken up to their nodes at this level of ``levels``. By default, they stay classes.
        top : int or None
            How many to list, or None for all.

        Returns
        -------
        DataFrame
            ``observed``, ``predicted``, their ``rows``, their weighted ``share`` of all the rows and ``rate`` among
            those of the observed node, and the ``stage`` at which the two part. The largest share comes first.

        Examples
        --------
        >>> import covastats as cs
        >>> found = cs.audit(["a", "b", "c", "c"], [[0.2, 0.5, 0.3]] * 4, ("a", ("b", "c")))
        >>> found.confusions()
          observed predicted  rows  share  rate        stage
        0        c         b     2   0.50   1.0       b vs c
        1        a         b     1   0.25   1.0  a vs {b, c}
        """
        last = self._levels.n_levels
        if level is not None and not (_is_whole(level) and 1 <= level <= last):
            raise CovastatsError(f"level must be a whole number from 1 to {last}, not {level!r}.")
        if top is not None and not (_is_whole(top) and top >= 1):
            raise CovastatsError(f"top must be a whole number of 1 or more, or None, not {top!r}.")
        return self._levels.confusions(level or last, top)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals for the ``total`` and for any ``difference``, by t on ``df``.

        Parameters
        ----------
        alpha : float
            Their level is 1 - alpha.

        Returns
        -------
        DataFrame
            ``conf_low`` and ``conf_high`` of each.

        Examples
        --------
        >>> import covastats as cs
        >>> found = cs.audit([0, 1, 1, 0], [[0.8, 0.2], [0.4, 0.6], [0.3, 0.7], [0.5, 0.5]], groups=[1, 1, 2, 3])
        >>> found.conf_int().round(2).to_dict("index")
        {'total': {'conf_low': 0.03, 'conf_high': 0.87}}
        """
        means = {
            "total": (self.total, self.std_err),
            "difference": (self.difference, self.difference_std_err),
        }
        table = pd.DataFrame({name: mean for name, mean in means.items() if mean[0] is not None}).T
        return intervals(table[0], table[1], self.df, alpha)

    def summary(self) -> str:
        """The result as text, which is also how it prints.

        Returns
        -------
        str

        Examples
        --------
        >>> import covastats as cs
        >>> print(cs.audit([0, 0, 0, 1], [[0.95, 0.05]] * 4).summary().splitlines()[0])
        Log-loss 0.787 nats (standard error 0.74), n = 4
        """
        head = f"Log-loss {_figure(self.total, self.std_err)}, {_size(self.nobs, self.n_dropped, self.df)}"
        if self.difference is not None:
            head += f"\nMinus the baseline's: {_figure(self.difference, self.difference_std_err)}"
        if self.total == float("inf"):
            head += (
                "\nSome observed class was given probability 0, as votes and rounded figures often do. For a "
                "finite loss, mix in a little of the uniform law, such as 0.99 * q + 0.01 / K for K classes."
            )
        parts = [head, _table(self.stages), _table(self.levels)]
        if len(self.levels) > 1:
            parts.append(_table(self.hierarchical.rename_axis("hierarchical")))
        if len(confusions := self.confusions(top=_CONFUSIONS_SHOWN)):
            parts.append(
                f"Commonest confusions\n{plain_table(confusions.drop(columns='stage'), index=False)}"
            )
        return "\n\n".join(parts)


@dataclass(frozen=True, repr=False, eq=False)
class OVABound(_Printed):
    """One-vs-all's regret in nats, against the bound on it. `ova_bound` returns one.

    Attributes
    ----------
    binary : DataFrame
        By class: its binary ``regret`` against the rest, and that one's ``std_err``.
    bound, regret, slack : float
        The sum of the binary regrets, the regret of the normalised probabilities, and their difference.
    bound_std_err, regret_std_err, slack_std_err : float
        Their standard errors.
    nobs : float
        The number of observations.
    n_dropped : int
        The number of rows left out for lack of a cluster id.

    Examples
    --------
    >>> import covastats as cs
    >>> cs.ova_bound([[0.7, 0.2, 0.1]], [[0.6, 0.3, 0.2]]).binary["regret"].round(4).tolist()
    [0.0216, 0.0257, 0.0367]
    """

    binary: pd.DataFrame
    bound: float
    regret: float
    slack: float
    bound_std_err: float
    regret_std_err: float
    slack_std_err: float
    nobs: float
    n_dropped: int = 0

    def summary(self) -> str:
        """The result as text, which is also how it prints.

        Returns
        -------
        str

        Examples
        --------
        >>> import covastats as cs
        >>> print(cs.ova_bound([[0.7, 0.2, 0.1]], [[0.6, 0.3, 0.2]], weights=[1]).summary())
        One-vs-all regret 0.0528 nats, n = 1
        Sum of binary regrets 0.0840 nats
        Slack 0.0312 nats
        <BLANKLINE>
                regret  std_err
        class
        0      0.02160        0
        1      0.02573        0
        2      0.03669        0
        """
        return (
            f"One-vs-all regret {_figure(self.regret, self.regret_std_err)}, {_size(self.nobs, self.n_dropped)}\n"
            f"Sum of binary regrets {_figure(self.bound, self.bound_std_err)}\n"
            f"Slack {_figure(self.slack, self.slack_std_err)}\n\n{_table(self.binary)}"
        )


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(_Printed):
    """A Monte-Carlo mean in nats, such as a population's ``bayes_loss``.

    Attributes
    ----------
    estimate, std_err : float
        The mean, and its standard error.
    nobs : int
        The number of draws.
    trace : DataFrame
        The ``estimate`` and ``std_err`` as the ``draws`` grew.

    Examples
    --------
    >>> import covastats as cs
    >>> pop = cs.GaussianClasses([[0.0], [1.0], [3.0]], [[1.0]])
    >>> pop.bayes_loss(4096).trace["draws"].tolist()
    [1024, 2048, 4096]
    """

    estimate: float
    std_err: float
    nobs: int
    trace: pd.DataFrame

    def summary(self) -> str:
        """The result as text, which is also how it prints.

        Returns
        -------
        str

        Examples
        --------
        >>> import covastats as cs
        >>> pop = cs.GaussianClasses([[0.0], [1.0], [3.0]], [[1.0]])
        >>> print(pop.bayes_loss(4096).summary())
        Monte-Carlo estimate 0.6508 nats (standard error 0.0043), n = 4,096
        """
        return f"Monte-Carlo estimate {_figure(self.estimate, self.std_err)}, {_size(self.nobs)}"


@dataclass(frozen=True, repr=False, eq=False)
class Regrets(_Printed):
    """Several models scored on the same draws. ``regrets[name]`` is one model's `Regret`.

    Attributes
    ----------
    models : dict
        Each model's `Regret`, by name.
    differences : dict
        At ``[a, b]``, an `Estimate` of a's regret minus b's, with the paired standard error.

    Examples
    --------
    >>> import covastats as cs
    >>> pop = cs.GaussianClasses([[0.0], [1.0], [3.0]], [[1.0]])
    >>> both = pop.regret({"blurred": lambda x: pop.posterior(x / 2), "exact": pop.posterior}, 2000)
    >>> both.table["regret"].abs().round(2).to_dict()
    {'blurred': 0.34, 'exact': 0.0}
    """

    models: dict[Hashable, Regret]
    differences: dict[tuple[Hashable, Hashable], Estimate]

    def __getitem__(self, name: Hashable) -> Regret:
        check_option("The model's name", name, tuple(self.models))
        return self.models[name]

    @property
    def table(self) -> pd.DataFrame:
        """By model: ``regret``, ``std_err``, ``difference`` from the first, and ``difference_std_err``."""
        first, *others = self.models
        gaps = [self.differences[name, first] for name in others]
        columns = {
            "regret": [result.total for result in self.models.values()],
            "std_err": [result.std_err for result in self.models.values()],
            "difference": [0.0, *(gap.estimate for gap in gaps)],
            "difference_std_err": [0.0, *(gap.std_err for gap in gaps)],
        }
        return pd.DataFrame(columns, index=pd.Index(list(self.models), name="model", tupleize_cols=False))

    def summary(self) -> str:
        """The result as text, which is also how it prints.

        Returns
        -------
        str

        Examples
        --------
        >>> import covastats as cs
        >>> pop = cs.GaussianClasses([[0.0], [1.0], [3.0]], [[1.0]])
        >>> models = {"blurred": lambda x: pop.posterior(x / 2), "sharp": lambda x: pop.posterior(2 * x)}
        >>> print(pop.regret(models, 2000).summary())
        Regret in nats on the same draws, n = 2,000
        <BLANKLINE>
                 regret   std_err  difference  difference_std_err
        model
        blurred  0.3389  0.008488           0                   0
        sharp    0.5174   0.01261      0.1785             0.01137
        """
        nobs = next(iter(self.models.values())).nobs
        return f"Regret in nats on the same draws, {_size(nobs)}\n\n{_table(self.table)}"
