"""The report of a fitted model. Each module writes one section, with its findings and its methods."""

from covastats.errors import CovastatsWarning, silenced
from covastats.report.builders import parts
from covastats.report.builders.dispatch import describe
from covastats.report.builders.model import coefficients, effects, held_out, overview, term_tests
from covastats.report.builders.model.section import Section, attempt
from covastats.report.content import Bullets, Document, Heading
from covastats.results.results import Results, fitted_of

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "formulaic", "matplotlib")


@describe.register
def _model(results: Results) -> Document:
    # The report itself states whatever these would warn of.
    with silenced(CovastatsWarning):
        sections = _sections(results)
    blocks = [
        Heading("Findings"),
        Bullets([finding for section in sections for finding in section.findings]),
        *overview.cautions(results),
        *(block for section in sections for block in section.blocks),
        *parts.methods_section((text for section in sections for text in section.methods), _LIBRARIES),
    ]
    return Document(
        f"{fitted_of(results).fit.kind} model of {fitted_of(results).fit.response}",
        blocks,
        overview.subtitle(results),
    )


def _sections(results: Results) -> list[Section]:
    tests, pvalues = term_tests.section(results)
    return [
        overview.section(results),
        attempt(
            "Held-out log-loss",
            lambda: held_out.section(results),
            lambda: held_out.in_sample(results),
            held_out.exports(results),
        ),
        coefficients.section(results),
        tests,
        attempt(
            "Effects",
            lambda: effects.section(results, pvalues),
            lambda: coefficients.clearest(results),
            [effects.export(results)],
        ),
        overview.diagnostics(results),
    ]
