"""The groups of flags that several commands share, and the readers of flags' values.

A reader raises the error that argparse shows beside the flag's name. Those that ask the library for its options
import it only when they are called, so that help stays quick.
"""

import csv
import math
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from typing import Any, get_args

# The flags that pass straight to ``read_table``.
READER_OPTIONS = (
    "decimal", "delimiter", "encoding", "sheet", "header_row",
    "missing", "keep_na", "text", "numbers", "skip_rows", "keep_rows",
)  # fmt: skip
FILE = "a CSV, TSV, Excel, Stata, SPSS, SAS or Parquet file"
FILE_OR_FOLDER = f"{FILE}, or a folder of Parquet files"
FORMULA = 'such as "y ~ a + np.log(b) + C(c)"; "y ~ ." takes all other columns'
TREE = (
    'Newick text such as "(a,(b,c)name)"; a file of Newick text, or a table of ranks; chain (the default) '
    "or balanced, in class order; columns:A,B for a taxonomy in the data's columns, coarsest first"
)
MODELS = ("cova", "ova", "softmax", "lcova")
# As in covastats.bases, which is too slow to import for --help.
BASES = ("linear", "auto", "additive", "quadratic", "radial", "warped")
RIVALS = ("ordered", "forest", "boosting")
_MOST_ROWS = 1_000_000


def add_names(group: Any, flag: str, metavar: str, text: str) -> None:
    """A flag that takes names between commas, and may be repeated."""
    group.add_argument(flag, type=names, action="extend", default=[], metavar=metavar, help=text)


def add_tree(group: Any, more: str = "") -> None:
    """The class tree, and the order of the classes."""
    group.add_argument("--tree", help=TREE + more)
    add_order(group)


def add_order(group: Any) -> None:
    """The order of the classes."""
    add_names(group, "--order", "A,B,...", "all the classes in order (default: by value labels, else sorted)")


def add_weights(group: Any) -> None:
    """Weights of both kinds, and clusters."""
    group.add_argument("--freq-weights", metavar="COLUMN", help="how many times each row occurs")
    group.add_argument("--sampling-weights", metavar="COLUMN", help="inverse inclusion probabilities")
    group.add_argument("--groups", metavar="COLUMN", help="cluster ids, for errors and for holding out")


def add_survey(parser: ArgumentParser) -> None:
    """A subset, and a survey's design."""
    group = parser.add_argument_group("subset and survey design (whose weights are --sampling-weights)")
    add = group.add_argument
    add(
        "--subset",
        metavar="ROWS",
        help='the rows to fit: a column of 1 and 0, or a condition such as "age >= 18". The others still count '
        "in a design",
    )
    add("--strata", metavar="COLUMN", help="stratum ids")
    add("--psu", metavar="COLUMN", help="ids of primary sampling units, nested in the strata")
    add(
        "--fpc",
        metavar="COLUMN",
        help="the number of PSUs in a stratum's population, or the fraction sampled",
    )
    add(
        "--lonely",
        choices=("error", "adjust", "certainty"),
        help="for a stratum with one PSU (default: error)",
    )
    add(
        "--replicates",
        type=names,
        action="extend",
        metavar="COLUMNS",
        help='replicate weights, in place of those four: names between commas, or a pattern such as "rep*"',
    )
    add(
        "--replicate-method",
        type=replicate_method,
        metavar="KIND",
        help="JK1, JKn, BRR, Fay, bootstrap, SDR or other",
    )
    add("--rho", type=float, help="Fay's coefficient")
    add("--scale", type=float, help="the factor of the replicates' sum of squares (default: the method's)")
    add(
        "--rscales",
        type=numbers,
        metavar="X,Y,...",
        help="a further factor for each replicate, or one for all",
    )
    add("--mse", action="store_true", default=None, help="centre on the full sample's estimate")


def add_seed(group: Any) -> None:
    """The seed."""
    group.add_argument(
        "--seed", type=whole_number(0), default=0, metavar="N", help="for random choices (default: 0)"
    )


def add_folds(group: Any) -> None:
    """The number of folds, and their seed."""
    group.add_argument("--cv", type=whole_number(2), default=5, metavar="K", help="folds (default: 5)")
    add_seed(group)


def add_alpha(group: Any) -> None:
    """The level of intervals."""
    group.add_argument("--alpha", type=alpha, default=0.05, help="for 1 - ALPHA intervals (default: 0.05)")


def add_labels(group: Any) -> None:
    """Readable names."""
    group.add_argument(
        "--label",
        dest="labels",
        type=label,
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="for a variable, level, class or stage; VARIABLE:LEVEL=TEXT for one variable's level (repeatable)",
    )


def add_nonestimable(group: Any) -> None:
    """What to do with aliased coefficients."""
    group.add_argument(
        "--nonestimable",
        choices=("nan", "zero"),
        default="nan",
        help="leave out what depends on an aliased coefficient (the default), or take that as zero",
    )


def add_estimation(parser: ArgumentParser) -> Any:
    """How models are estimated, and the flags of single kinds of model. Returns the first group."""
    group = parser.add_argument_group("estimation")
    group.add_argument(
        "--method",
        type=method,
        default="auto",
        help="the estimator, such as ml or firth. The default, auto, is maximum likelihood, with Firth's penalty "
        "on separated stages",
    )
    group.add_argument(
        "--l2",
        type=l2,
        default=0.0,
        help="a ridge's strength; cv to have it chosen; or auto, for one only if needed",
    )
    group.add_argument("--no-standardize", action="store_true", help="penalise in the columns' own units")
    add_weights(group)
    add_survey(parser)
    mixed = parser.add_argument_group("random intercepts, (1 | g) in the formula")
    mixed.add_argument(
        "--random",
        choices=("independent", "shared", "correlated"),
        metavar="KIND",
        help="across cova's stages: independent (the default), shared or correlated",
    )
    mixed.add_argument(
        "--quadrature",
        type=whole_number(1),
        metavar="N",
        help="points in each dimension; 1 is Laplace (default: until the estimates stop moving)",
    )
    cova = parser.add_argument_group("cova only")
    cova.add_argument("--parallel", action="store_true", help="share all slopes between the stages")
    add_names(cova, "--parallel-terms", "TERMS", "share the slopes of these terms only")
    cova.add_argument(
        "--stage-formula",
        type=stage_formula,
        action="append",
        default=[],
        metavar='"STAGE ~ TERMS"',
        help="terms of one stage's own; STAGE is its name, or its position from 0 (repeatable)",
    )
    lcova = parser.add_argument_group("lcova only")
    lcova.add_argument(
        "--width",
        type=width,
        metavar="N",
        help="vectors for each class in a head, or auto (default: 1)",
    )
    lcova.add_argument(
        "--basis",
        choices=BASES,
        help="auto lets the start bend, and the other names try one way of bending (default: linear)",
    )
    lcova.add_argument(
        "--strength",
        type=strength,
        action="append",
        default=[],
        metavar="[STAGE=]VALUE",
        help="the pull toward Softmax, from 0 to inf (default: chosen on held-out rows; repeatable)",
    )
    return group


def add_outputs(parser: ArgumentParser, table: str) -> Any:
    """The report, and the main ``table``. Returns their group."""
    group = parser.add_argument_group("output")
    group.add_argument("--report", metavar="OUT", help="write a report, as .html or .pdf")
    group.add_argument("--title", help="the report's title")
    group.add_argument("--table", metavar="OUT", help=f"write {table}, as .csv, .tsv or .tex")
    return group


def add_reader(parser: ArgumentParser) -> None:
    """The flags that settle what a file leaves open."""
    group = parser.add_argument_group("reading the file (a message says when one is needed)")
    add = group.add_argument
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--delimiter", type=delimiter, metavar="SIGN", help="between fields, such as ';' or tab")
    add("--encoding", metavar="NAME", help="of text that is not Unicode, such as cp1251")
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or by number from 1")
    add("--header-row", type=whole_number(1), metavar="N", help="the row of column names, from 1")
    add("--missing", action="append", default=[], metavar="VALUE", help="means no value (repeatable)")
    add("--keep-na", action="store_true", help="NA is a label, not a missing value")
    add_names(group, "--text", "COLUMNS", "read as factors, spelt as they are")
    add_names(group, "--numbers", "COLUMNS", "read as numbers; value labels give way to their codes")
    for flag, text in (
        ("--skip-rows", "are not data, such as 3,10-12"),
        ("--keep-rows", "only look like totals"),
    ):
        add(flag, type=row_numbers, action="extend", default=[], metavar="ROWS", help=f"rows that {text}")


# Readers of values


def names(text: str) -> list[str]:
    """Names between commas; one that holds a comma goes in double quotation marks."""
    found = [name.strip() for name in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))]
    if not found or not all(found):
        raise ArgumentTypeError(f"expected names between commas, such as a,b, not {text!r}")
    return found


def model_kinds(text: str) -> list[str]:
    """Kinds of model, between commas."""
    return [_one_of((*MODELS, *RIVALS), name) for name in names(text)]


def row_numbers(text: str) -> list[int]:
    """Row numbers and ranges, such as ``3,10-12``."""
    found: list[int] = []
    for part in text.split(","):
        ends = [end.strip() for end in part.split("-", 1)]
        if not all(map(str.isdecimal, ends)) or not 0 <= int(ends[-1]) - int(ends[0]) < _MOST_ROWS:
            raise ArgumentTypeError(f"expected row numbers such as 3,10-12, not {text!r}")
        found += range(int(ends[0]), int(ends[-1]) + 1)
    return found


def whole_number(least: int) -> Callable[[str], int]:
    """A reader of whole numbers from ``least`` up."""

    def read(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"expected a whole number, {least} or more, not {text!r}")
        return int(text)

    return read


def width(text: str) -> int | str:
    """A head's width."""
    if text != "auto" and not (text.isdecimal() and int(text) >= 1):
        raise ArgumentTypeError(f"expected a whole number, 1 or more, or auto, not {text!r}")
    return text if text == "auto" else int(text)


def alpha(text: str) -> float:
    """The probability outside an interval."""
    if not 0 < _number(text) < 1:
        raise ArgumentTypeError(f"expected a number between 0 and 1, such as 0.05, not {text!r}")
    return float(text)


def l2(text: str) -> float | str:
    """The strength of a ridge, ``cv`` or ``auto``."""
    if text in ("cv", "auto"):
        return text
    if not 0 <= _number(text) < math.inf:
        raise ArgumentTypeError(f"expected a number, 0 or more, cv or auto, not {text!r}")
    return float(text)


def strength(text: str) -> tuple[str | None, float]:
    """``VALUE`` or ``STAGE=VALUE``, as the stage, if any, and the value."""
    stage, _, value = text.rpartition("=")
    if not _number(value) >= 0:
        raise ArgumentTypeError(f"expected a number from 0 to inf, or STAGE=NUMBER, not {text!r}")
    return stage.strip() or None, float(value)


def label(text: str) -> dict[Any, str]:
    """``NAME=TEXT`` as the library's labels. A name with a colon may also be a variable and one of its levels."""
    name, _, words = (part.strip() for part in text.partition("="))
    if not name or not words:
        raise ArgumentTypeError(f'expected NAME=TEXT, such as "age=Age (years)", not {text!r}')
    return {name: words} | ({tuple(name.split(":", 1)): words} if ":" in name else {})


def cov_type(text: str) -> str:
    """One of the library's kinds of covariance."""
    from covastats.sample.sample import COV_TYPES

    return _one_of(tuple(COV_TYPES), text)


def method(text: str) -> str:
    """One of the library's estimators."""
    from covastats.inference.fit import Method

    return _one_of(get_args(Method), text)


def replicate_method(text: str) -> str:
    """One of the library's kinds of replicate weights."""
    from covastats.sample.survey_design import ReplicateMethod

    return _one_of(get_args(ReplicateMethod), text)


def numbers(text: str) -> list[float]:
    """Numbers between commas."""
    found = [_number(part) for part in text.split(",")]
    if any(map(math.isnan, found)):
        raise ArgumentTypeError(f"expected numbers between commas, such as 0.5,0.75, not {text!r}")
    return found


def _one_of(options: Sequence[str], text: str) -> str:
    """The option that the text spells, in capitals or not."""
    spelt = {option.lower(): option for option in options}
    if text.lower() not in spelt:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(options)}")
    return spelt[text.lower()]


def stage_formula(text: str) -> tuple[str, str]:
    """``STAGE ~ TERMS`` as the stage and the terms."""
    stage, _, terms = (part.strip() for part in text.partition("~"))
    if not stage or not terms:
        raise ArgumentTypeError(f'expected a stage, ~ and its terms, such as "1 ~ age", not {text!r}')
    return stage, terms


def delimiter(text: str) -> str:
    """One character. A tab is hard to type, so it has names."""
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\r\n':
        raise ArgumentTypeError(f"expected one sign, or the word tab or space, not {text!r}")
    return text


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
