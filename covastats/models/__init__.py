"""The models. Each gives a dataset a structure, and turns the solver's solution into results."""

from covastats.models.lcova import LCOVA
from covastats.models.logits import COVA, OVA, Softmax
from covastats.models.model import Model

__all__ = ["COVA", "LCOVA", "OVA", "Model", "Softmax"]
