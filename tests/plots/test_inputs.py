"""A plot that is given the wrong thing says what would do."""

import numpy as np
import pytest

import covastats as cs
from covastats import plots
from covastats.errors import CovastatsError, NotAvailableError, TooLargeError
from support.figures import SMALL, audit_on, fit_on, regret_on, simulated


def test_bad_requests_say_what_would_do(ax):
    fit, regret = fit_on(SMALL), regret_on(SMALL)
    with pytest.raises(CovastatsError, match=r"no term 'age'.*'Intercept'"):
        plots.coefficients(fit, terms="age", ax=ax)
    with pytest.raises(CovastatsError, match="audit with a baseline"):
        plots.differences(regret, ax=ax)
    with pytest.raises(CovastatsError, match="all regrets or all audits"):
        plots.decomposition({"a": regret, "b": audit_on(SMALL)}, ax=ax)
    with pytest.raises(TooLargeError, match="stages="):
        plots.decomposition(cs.regret(*np.full((2, 1, 500), 0.002)), ax=ax)
    with pytest.raises(NotAvailableError, match="no tree"):
        plots.tree(cs.OVA.from_formula("y ~ 1", simulated(SMALL)[0]).fit(), ax=ax)
    with pytest.raises(CovastatsError, match="name of a variable"):
        plots.probabilities(fit, ax=ax)
    with pytest.raises(CovastatsError, match=r"get_margeff\(\), but this table has no column 'variable'"):
        plots.marginal_effects(fit.tidy(), ax=ax)
    with pytest.raises(CovastatsError, match="no rows"):
        plots.probabilities(fit.get_curve("_g")[:0], ax=ax)
