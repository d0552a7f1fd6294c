"""Log-loss and regret, split exactly by the stages of a class tree."""

from covastats.loss.auditing import AuditSums, audit, audit_sums, stage_losses
from covastats.loss.decisions import decide
from covastats.loss.gaussian import GaussianClasses, scenario
from covastats.loss.population import Population
from covastats.loss.recalibration import Recalibration, recalibrate
from covastats.loss.regrets import ova_bound, regret
from covastats.loss.results import Audit, Estimate, OVABound, Regret, Regrets

__all__ = [
    "Audit",
    "AuditSums",
    "Estimate",
    "GaussianClasses",
    "OVABound",
    "Population",
    "Recalibration",
    "Regret",
    "Regrets",
    "audit",
    "audit_sums",
    "decide",
    "ova_bound",
    "recalibrate",
    "regret",
    "scenario",
    "stage_losses",
]
