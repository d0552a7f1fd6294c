"""Results as the plain data of the current format. ``reading`` is its mirror image."""

from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.errors import ModelFileError
from covastats.inference.fit import Fit, Fitted, Options, Profiles
from covastats.inference.hypotheses.profile import planned_limits, planned_pvalues
from covastats.inference.leverage import LeveragedFitted, why_no_errors
from covastats.rows import Columns
from covastats.sample.sample import SampleSummary
from covastats.sample.variance import Variance
from covastats.solver.solve import StageFit
from covastats.storage.covariance import write_covariance
from covastats.storage.fields import SAVED_ALPHA, write_directions, write_number


def write_model(fitted: Fitted) -> dict[str, Any]:
    """Everything but the rows. What can be refused comes first, ahead of any costly covariance."""
    fit, tree = fitted.fit, fitted.fit.structure.tree
    return {
        "kind": fit.kind,
        "response": fit.response,
        "labels": _labels(fit),
        "tree": None if tree is None else {"newick": tree.to_newick(), "searched": fit.structure.is_searched},
        "design": fit.encoder.to_json(),
        "columns": _columns(fit.columns, fit.encoder.names),
        "sample": _sample(fit.sample),
        "options": _options(fit.options, fit.variance),
        "estimates": _estimates(fitted),
        "leverage": _leverage(fitted) if isinstance(fitted, LeveragedFitted) else None,
    }


def _label(label: Any, response: str) -> Any:
    value = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    if type(value) not in (str, int, float, bool) or value in (np.inf, -np.inf):
        raise ModelFileError(
            f"The model cannot be saved: the response {response!r} has the class {label!r}, which is not text, "
            "a finite number or a boolean. Convert the column with .astype(str) and fit again."
        )
    return value


def _labels(fit: Fit) -> list[dict[str, Any]]:
    totals, classes = fit.totals, set(fit.classes)
    return [
        {
            "label": _label(label, fit.response),
            "is_class": label in classes,
            "rows": int(totals.rows[code]),
            "observations": float(totals.nobs[code]),
            "weight": float(totals.weight[code]),
        }
        for code, label in enumerate(fit.structure.labels)
    ]


def _columns(columns: Columns, names: tuple[str, ...]) -> dict[str, Any]:
    coordinates = columns.coordinates
    intercept = {"column": coordinates.intercept, "value": coordinates.level}
    return {
        "names": list(names),
        "intercept": None if coordinates.intercept is None else intercept,
        "centre": coordinates.centre.tolist(),
        "mean": columns.mean.tolist(),
        "mean_square": columns.mean_square.tolist(),
        "largest": columns.max_abs.tolist(),
    }


def _sample(sample: SampleSummary) -> dict[str, Any]:
    def weights(purpose: str, used: bool) -> dict[str, Any] | None:
        name = sample.weight_names.get(purpose, purpose)
        return {"name": name, "is_column": purpose in sample.weight_columns} if used else None

    clusters = (
        None if sample.n_clusters is None else {"name": sample.cluster_name, "count": int(sample.n_clusters)}
    )
    return {
        "rows_given": int(sample.n_rows),
        "rows_dropped": int(sample.n_dropped),
        "rows_of_zero_weight": int(sample.n_zero_weight),
        "missing": [{"column": name, "rows": int(count)} for name, count in sample.missing.items()],
        "freq_weights": weights("freq_weights", sample.has_counts),
        "sampling_weights": weights("sampling_weights", sample.has_sampling_weights),
        "clusters": clusters,
    }


def _options(options: Options, variance: Variance) -> dict[str, Any]:
    return {
        "method": options.method,
        "l2": options.l2,
        "l2_by_cv": options.l2_by_cv,
        "standardize": options.standardize,
        "cov_type": variance.name,
    }


def _positions(mask: Array) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _estimates(fitted: Fitted) -> dict[str, Any]:
    fit, structure = fitted.fit, fitted.fit.structure
    no_errors = why_no_errors(structure, fitted.leverage) if isinstance(fitted, LeveragedFitted) else None
    return {
        "loglik": write_number(fit.loglik),
        "parameters": int(fit.solution.n_params),
        "shared_columns": _positions(structure.shared),
        "stages": [_stage(*pair) for pair in zip(fit.solution.fits, structure.allowed, strict=True)],
        "covariance": write_covariance(fit, fitted.covariance, no_errors),
        "profiles": [] if fitted.profiles is None else _profiles(fitted, fitted.profiles),
    }


def _profiles(fitted: Fitted, profiles: Profiles) -> list[dict[str, Any]]:
    pvalues, (low, high) = planned_pvalues(fitted, profiles), planned_limits(fitted, profiles, SAVED_ALPHA)
    return [
        {
            "vector": int(place[0]),
            "column": int(place[1]),
            "pvalue": write_number(pvalues[place]),
            "conf_low": write_number(low[place]),
            "conf_high": write_number(high[place]),
        }
        for place in zip(*np.nonzero(profiles.wanted), strict=True)
    ]


def _stage(stage: StageFit, allowed: Array) -> dict[str, Any]:
    return {
        "coefficients": stage.coef.tolist(),
        "columns": _positions(allowed),
        "aliased_columns": _positions(allowed & ~stage.estimated),
        "null_directions": write_directions(stage.null_space),
        "estimator": stage.estimator,
        "loglik": write_number(stage.loglik),
        "penalized_loglik": None if stage.penalized_loglik is None else write_number(stage.penalized_loglik),
        "converged": bool(stage.converged),
        "passes": int(stage.passes),
        "separation": _separation(stage),
    }


def _separation(stage: StageFit) -> dict[str, Any] | None:
    if stage.infinite is None:
        return None
    span = stage.separating
    directions = None if span is None else write_directions(span.reshape(-1, stage.coef.size))
    return {"kind": stage.separation, "signs": stage.infinite.tolist(), "directions": directions}


def _leverage(fitted: LeveragedFitted) -> dict[str, Any]:
    record = fitted.leverage
    heads = [
        {
            "strength": write_number(record.strength[s]),
            "chosen": bool(record.chosen[s]),
            "tried": write_number(record.tried[s]),
            "gain": write_number(record.gain[s]),
            "std_err": write_number(record.std_err[s]),
        }
        for s in range(len(record.strength))
    ]
    return {
        "width": record.width,
        "seed": int(record.seed),
        "heads": heads,
        "start": _estimates(fitted.start),
    }
