"""``covastats fit``."""

from argparse import Namespace
from collections.abc import Iterator

import pandas as pd

from covastats.cli.outputs import Outputs
from covastats.cli.study import Study, check_flags
from covastats.cli.trees import TreeChoice
from covastats.formatting import plain_table
from covastats.results.results import Results


def run(args: Namespace, outputs: Outputs) -> str:
    """Fit one model, and describe it."""
    check_flags(args, [args.model])
    tree = TreeChoice.read(args.tree, searchable=True)
    study = Study.read(args, [args.formula], [tree])
    results = study.fit(study.model(args.model, args.formula, tree), args.cov_type)
    if path := outputs.draft("save"):
        results.save(path)
    outputs.write_table("table", lambda: results.tidy(args.alpha, odds_ratios=args.odds_ratios))
    sections = [str(results.summary(args.alpha, args.odds_ratios)), *_extras(results, args, outputs)]
    outputs.write_report(results, args.title)
    return "\n\n".join(sections)


def _extras(results: Results, args: Namespace, outputs: Outputs) -> Iterator[str]:
    if args.anova or args.anova_table:
        tests = results.anova()
        outputs.write_table("anova_table", lambda: tests)
        yield _tests("Type II tests", tests)
    if args.parallel_test:
        yield _tests("Test of shared slopes", pd.DataFrame([results.parallel_test()]))
    if args.effects or args.effects_table:
        effects = results.get_margeff(nonestimable=args.nonestimable)
        outputs.write_table("effects_table", lambda: effects.summary_frame(args.alpha))
        yield effects.summary(args.alpha)


def _tests(title: str, table: pd.DataFrame) -> str:
    if table.empty:
        return f"{title}\nThe model has no terms to test."
    filled = table.loc[:, table.fillna("").ne("").any()]
    return f"{title}\n{plain_table(filled, index=False)}"
