"""A formula and a table, or arrays, become one row mask and one matrix."""

from covastats.design.arrays import ArrayEncoder
from covastats.design.dataset import Dataset, dataset_from_arrays, dataset_from_formula
from covastats.design.encoder import Encoded, Encoder, FormulaEncoder, Term, Variable
from covastats.design.expressions import caller_context
from covastats.design.formula import check_formula_is_safe, formula_variables
from covastats.design.restore import encoder_from_json

__all__ = [
    "ArrayEncoder",
    "Dataset",
    "Encoded",
    "Encoder",
    "FormulaEncoder",
    "Term",
    "Variable",
    "caller_context",
    "check_formula_is_safe",
    "dataset_from_arrays",
    "dataset_from_formula",
    "encoder_from_json",
    "formula_variables",
]
