"""What a table's reader must know of a fit's rows, errors and penalty."""

from collections.abc import Iterator, Sequence

from covastats.formatting import count
from covastats.inference.fit import Fit
from covastats.journal.labels import Labels


def error_notes(fit: Fit, labels: Labels) -> Iterator[str]:
    """The sentences on how the estimates and their errors were made."""
    if fit.basis:
        yield "The fit is on a basis, and so has no errors or intervals."
        return
    sample, text = fit.sample, f"Errors are {fit.variance.description}"
    if sample.survey is not None:
        text += f": {sample.survey.description}"
    elif sample.n_clusters is not None and not sample.has_random_intercepts:
        text += f", for {count(sample.n_clusters, 'cluster')} ({labels.variable(sample.cluster_name or '')})"
    yield f"{text}."
    if sample.has_sampling_weights:
        yield "Estimates are weighted, and counts are not."
    if fit.options.method == "firth":
        yield "Estimates have Firth's penalty."
    yield from fit.penalty.notes(is_sandwich=not fit.variance.trusts_likelihood)
    if fit.structure.is_searched:
        yield "These data chose the tree, which the errors ignore."


def pooled_note(n_sets: int) -> str:
    """The sentence on imputation."""
    return f"Pooled over {n_sets} imputations by Rubin's rules."


def dropped_notes(fits: Sequence[Fit]) -> Iterator[str]:
    """The sentence on incomplete rows, if there were any. Fits that differ give their range."""
    dropped, inside = zip(*((fit.sample.n_dropped, fit.sample.n_inside) for fit in fits), strict=True)
    if any(dropped):
        varies = ", depending on the model" * (len(set(dropped)) > 1)
        yield f"Missing values removed {_range(dropped)} of {_range(inside)} rows{varies}."


def _range(counts: Sequence[int]) -> str:
    return " to ".join(map(count, sorted({min(counts), max(counts)})))
