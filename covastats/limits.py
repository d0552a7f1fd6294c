"""Sizes beyond which a request is refused before it can exhaust memory."""

from collections.abc import Sequence

from covastats.errors import TooLargeError

MAX_CLASSES = 5_000
MAX_COLUMNS = 10_000
MAX_BASIS_FUNCTIONS = 1_000
# The optimiser keeps some fifty copies of them.
MAX_HEAD_COEFFICIENTS = 10_000_000
# A square matrix of this order takes 3.2 GB, and inverting it a few times that.
MAX_JOINT_PARAMETERS = 20_000
# Multiplications, as estimated beforehand. One core does about 1e12 of them in a minute.
MAX_FIRTH_WORK = 1e12
MAX_PROFILE_WORK = 3e11


def check_heads(classes: Sequence[int], width: int, n_columns: int) -> None:
    """Refuse LCOVA heads, over these numbers of ``classes``, that are too large to fit."""
    vectors, coefficients = max(classes) * width, sum(classes) * width * n_columns
    if vectors > MAX_CLASSES or coefficients > MAX_HEAD_COEFFICIENTS:
        raise TooLargeError(
            f"LCOVA at width {width:,} would have {vectors:,} vectors in its first head and {coefficients:,} "
            f"coefficients in all; the limits are {MAX_CLASSES:,} and {MAX_HEAD_COEFFICIENTS:,}. "
            "Use a smaller width, a more balanced tree or fewer columns."
        )
