"""Which hierarchy of party identification do the data support, how surely, and where does boosting gain?

    python reports/hierarchy.py

writes hierarchy.html and .pdf next to this file. It needs scikit-learn. The data are the extract of the
1996 American National Election Study that statsmodels ships. ``--quick --out DIR`` checks the script.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV
from tqdm import tqdm

import covastats as cs
from covastats.datasets import anes96, anes96_tree
from covastats.formatting import with_error
from covastats.report import Block, Bullets, Document, Figure, Heading, Paragraph, Table, describe

FORMULA = (
    "party ~ ideology + clinton_ideology + dole_ideology + age + education + income + tv_news"
    " + np.log1p(population)"
)
DISTANCES = " + np.abs(ideology - clinton_ideology) + np.abs(ideology - dole_ideology)"
DEMOCRATS = ("strong Democrat", "weak Democrat")
REPUBLICANS = ("weak Republican", "strong Republican")
SIDE_FIRST = cs.Tree(
    (
        {"left": ({"Democrat": DEMOCRATS}, "leans Democrat")},
        ("independent", {"right": ("leans Republican", {"Republican": REPUBLICANS})}),
    )
)
LOGITS = "side first"
WITH_DISTANCES = "side first, with distances"


@dataclass(frozen=True)
class Study:
    """The searches by criterion, each named tree's AIC, and the held-out results."""

    searches: dict[str, cs.Search]
    aic: pd.Series
    comparison: cs.Comparison
    audits: dict[str, cs.Audit]


def boosted(data: pd.DataFrame, fold: pd.Series, grid: dict) -> pd.DataFrame:
    """Out-of-fold probabilities of gradient boosting, tuned inside each training set."""
    x, y = data.drop(columns=["party", "vote"]), data["party"].astype(str)
    parts = []
    for k in tqdm(np.unique(fold), "Boosting", disable=None, leave=False):
        learner = HistGradientBoostingClassifier(l2_regularization=30.0, max_features=0.5, random_state=0)
        tuned = GridSearchCV(learner, grid, scoring="neg_log_loss", cv=3).fit(x[fold != k], y[fold != k])
        parts.append(pd.DataFrame(tuned.predict_proba(x[fold == k]), x.index[fold == k], tuned.classes_))
    return pd.concat(parts).loc[fold.index]


def run(quick: bool) -> Study:
    data = anes96()
    resamples, n_folds = (3, 2) if quick else (500, 10)
    grid = (
        {"max_depth": [2], "max_iter": [5]} if quick else {"max_depth": [1, 2, 3], "max_iter": [50, 100, 200]}
    )
    chain = cs.COVA.from_formula(FORMULA, data)
    named = {
        LOGITS: chain.with_tree(SIDE_FIRST),
        "partisan first": chain.with_tree(anes96_tree()),
        "chain": chain,
    }
    richer = cs.COVA.from_formula(FORMULA + DISTANCES, data, SIDE_FIRST)
    searches = {
        "AIC": cs.search_tree(named[LOGITS], "aic", bootstrap=resamples),
        "BIC": cs.search_tree(chain, "bic"),
        "cross-validation": cs.search_tree(chain, "cv"),
        "AIC, each party together": cs.search_tree(chain, together=[DEMOCRATS, REPUBLICANS]),
        "AIC, chains only": cs.search_tree(chain, shape="chain"),
        "AIC, with distances": cs.search_tree(richer),
    }
    fixed = {**named, "softmax": cs.Softmax.from_formula(FORMULA, data)}
    comparison = cs.compare({**fixed, "searched": searches["AIC"], WITH_DISTANCES: richer}, cv=n_folds)
    boosting = boosted(data, comparison.held_out["fold"], grid)
    audits = {
        name: cs.audit(data["party"], boosting, SIDE_FIRST, baseline=comparison.predict(name))
        for name in (LOGITS, WITH_DISTANCES)
    }
    aic = pd.Series({name: model.fit(method="ml").aic for name, model in fixed.items()})
    return Study(searches, aic, comparison, audits)


def tree_findings(study: Study) -> list[str]:
    found = study.searches["AIC"]
    gaps, support = study.aic - found.score, found.support["split"]
    table = study.comparison.table["log_loss"]
    against = {name: paired(study.comparison, "searched", name) for name in (LOGITS, "softmax")}
    verdict = "single out" if found.ranking["wins"].iloc[0] > 0.5 else "do not single out"
    firmest = found.tree.branches(support.argmax())
    return [
        f"Of all 10,395 binary trees, the one drawn below has the lowest AIC, {found.score:,.1f}. That is "
        f"{gaps[LOGITS]:.1f} below the tree that asks for the side first, {gaps['chain']:.1f} below the chain "
        f"from left to right, and {gaps['softmax']:.1f} below Softmax, which has as many coefficients.",
        f"The data {verdict} one hierarchy. The tenth best tree is {found.ranking['difference'].iloc[9]:.1f} "
        f"behind, and the best won {found.ranking['wins'].iloc[0]:.0%} of {found.bootstrap} resamples. Its firmest "
        f"split, which sets {' and '.join(min(firmest, key=len))} apart, recurred in {support.max():.0%}; no other "
        f"in more than {support.nlargest(2).iloc[1]:.0%}.",
        f"With the search repeated inside each fold, held-out log-loss is {table['searched']:.3f}. The difference "
        f"from the side-first tree is {against[LOGITS]}, and from Softmax {against['softmax']}.",
        f"Adding two terms, each respondent's distance from each candidate, lowers the side-first tree's AIC by "
        f"{study.aic[LOGITS] - study.searches['AIC, with distances'].start_score:.1f}. Its held-out log-loss "
        f"changes by {paired(study.comparison, WITH_DISTANCES, LOGITS)}.",
    ]


def paired(comparison: cs.Comparison, name: str, baseline: str) -> str:
    """One model's held-out log-loss less another's."""
    labels = comparison.held_out["label"]
    audit = cs.audit(labels, comparison.predict(name), baseline=comparison.predict(baseline))
    return with_error(audit.difference, audit.difference_std_err)


def boosting_finding(name: str, audit: cs.Audit) -> str:
    stages = audit.stages
    clear = stages[stages["difference"].abs() > 2 * stages["difference_std_err"]]
    places = [
        f"it {'gains' if row.difference < 0 else 'loses'} "
        f"{with_error(abs(row.difference), row.difference_std_err)} at “{row.Index}”"
        for row in clear.itertuples()
    ]
    return (
        f"Gradient boosting's log-loss less that of “{name}” is "
        f"{with_error(audit.difference, audit.difference_std_err)}. Of the six stages, {len(clear)} differ"
        f"{'s' * (len(clear) == 1)} by over two standard errors{': ' * bool(places)}{'; '.join(places)}."
    )


def boosting_section(study: Study) -> list[Block]:
    blocks: list[Block] = [
        Heading("Where boosting gains"),
        Paragraph(
            "scikit-learn's HistGradientBoostingClassifier was fitted to the eight plain predictors on the "
            "comparison's folds, with its depth and number of rounds tuned inside each training set. It knows "
            "no tree: its probabilities are split by the stages of the side-first tree. With six stages, one "
            "difference of two standard errors arises by chance about one time in four."
        ),
    ]
    for name, audit in study.audits.items():
        caption = f"Boosting's log-loss less that of “{name}”, by stage. Left of zero, boosting gains."
        blocks.append(Figure.draw(partial(cs.plots.differences, audit), caption))
    return blocks


def document(study: Study) -> Document:
    choices = pd.DataFrame(
        [(found.tree.to_newick().removesuffix(";"), found.score) for found in study.searches.values()],
        pd.Index(study.searches, name="Criterion"),
        ["Best tree", "Score"],
    )
    blocks = [
        Heading("Findings"),
        Bullets([*tree_findings(study), *(boosting_finding(*item) for item in study.audits.items())]),
        Heading("Data and models"),
        Paragraph(
            "944 respondents to the 1996 American National Election Study (https://electionstudies.org), in "
            "seven classes from strong Democrat to strong Republican. The predictors are their own ideology, "
            "where they place Clinton and Dole, age, education, income, days of television news and the log of "
            "their town's population. “With distances” adds the absolute gap between their own ideology and "
            "each candidate's."
        ),
        Paragraph(
            "Three trees were fixed beforehand. “Side first” separates Democrats and those who lean to them from "
            "the others; “partisan first” separates those who name a party from those who do not; the chain runs "
            "from left to right."
        ),
        *describe(study.searches["AIC"]).as_section(),
        Heading("Other criteria and constraints"),
        Table.from_frame(choices, "The best tree under each.", formats={"Score": ",.3f"}),
        *describe(study.comparison).as_section(),
        *boosting_section(study),
    ]
    return Document("The hierarchy of party identification", blocks, "American National Election Study, 1996")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="few folds, resamples and rounds")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="folder to write to")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    report = document(run(options.quick))
    for suffix in ("html", "pdf"):
        print(cs.write_report(report, options.out / f"hierarchy.{suffix}"))


if __name__ == "__main__":
    main()
