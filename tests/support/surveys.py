"""Four surveys, and what R's survey package found in them."""

import json
from functools import cache

import pandas as pd
import pytest

import covastats as cs
from support.reference import REFERENCE

FOLDER = REFERENCE / "surveys"
NHANES = cs.SurveyDesign(weights="wt", strata="stratum", psu="psu")


@cache
def survey_case(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def survey_table(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


def survey_references(replicates=None):
    """A case's name and a fit's position, for every fit, or for those with or without ``replicates``."""
    return [
        pytest.param(path.stem, position, id=f"{path.stem}-{position}")
        for path in sorted(FOLDER.glob("*.json"))
        for position, fit in enumerate(survey_case(path.stem)["fits"])
        if replicates in (None, "replicates" in fit["design"])
    ]


def survey_model(name, position=0, data=None):
    """Our model for one of R's fits, on its table unless other ``data`` are given."""
    case = survey_case(name)
    fit = case["fits"][position]
    data = survey_table(name) if data is None else data
    design = cs.SurveyDesign(**fit["design"])
    return cs.COVA.from_formula(case["formula"], data, case["tree"], survey=design, subset=fit["subset"])
