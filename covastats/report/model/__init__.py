"""The report of a fitted model. Each module writes one section, with its findings and its methods."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from covastats.errors import CovastatsWarning, NotAvailableError, TooLargeError, silenced
from covastats.report import common
from covastats.report.common import Section
from covastats.report.content import Bullets, Document, Export, Heading, Note
from covastats.report.model import coefficients, effects, held_out, overview, term_tests
from covastats.report.model.analysis import Analysis
from covastats.results.results import Results

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "formulaic", "matplotlib")


def model_report(results: Results) -> Document:
    """The report of one fit."""
    analysis = Analysis.of(results)
    # The report itself states whatever these would warn of.
    with silenced(CovastatsWarning):
        sections = _sections(analysis)
    return model_document(analysis, sections)


def model_document(analysis: Analysis, sections: Sequence[Section]) -> Document:
    """Some sections on a fit, between their findings and their methods."""
    fit = analysis.fit
    blocks = [
        Heading("Findings"),
        *overview.order_notes(fit),
        Bullets([finding for section in sections for finding in section.findings]),
        *overview.cautions(analysis),
        *(block for section in sections for block in section.blocks),
        *common.methods_section((text for section in sections for text in section.methods), _LIBRARIES),
    ]
    return Document(f"{fit.kind} model of {fit.response}", blocks, overview.subtitle(fit))


def _sections(analysis: Analysis) -> list[Section]:
    tests, pvalues = term_tests.section(analysis)
    return [
        overview.section(analysis),
        _section_or_reason(
            "Held-out log-loss",
            build=lambda: held_out.section(analysis),
            instead=lambda: held_out.in_sample_findings(analysis),
            exports=held_out.exports(analysis),
        ),
        coefficients.section(analysis),
        tests,
        effects_section(analysis, pvalues),
        overview.diagnostics(analysis),
    ]


def effects_section(analysis: Analysis, pvalues: pd.Series) -> Section:
    """The effects, or else the reason that there are none, with the slopes' findings in their place."""
    return _section_or_reason(
        "Effects",
        build=lambda: effects.section(analysis, pvalues),
        instead=lambda: coefficients.slope_findings(analysis),
        exports=[effects.export(analysis.results)],
    )


def _section_or_reason(
    title: str, build: Callable[[], Section], instead: Callable[[], Sequence[str]], exports: Sequence[Export]
) -> Section:
    """A section under its title, or else the reason that there is none, with the findings ``instead``.

    A section that is only too slow for a report keeps its ``exports``.
    """
    try:
        section = build()
    except NotAvailableError as reason:
        section = Section([Note(str(reason))], instead())
    except TooLargeError as reason:
        section = Section([Note(str(reason)), *exports], instead())
    return replace(section, blocks=[Heading(title), *section.blocks])
