"""Times a job beside its peers, checks that the answers agree, and lays out the table."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from shutil import which

import numpy as np

REPEAT_SECONDS = 2.0
COLUMNS = ("Job", "Ours", "Peers", "Ratio", "Target", "Gap", "Result")


@dataclass(frozen=True)
class Timed:
    """The answer of a job that timed itself, as one in another process must."""

    seconds: float
    answer: object


def best_time(job, *, fewest=1):
    """The best wall time of as many calls as fit in two seconds, and the last answer."""
    times = []
    while len(times) < fewest or (sum(times) < REPEAT_SECONDS and len(times) < 200):
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
        if isinstance(answer, Timed):
            times[-1], answer = answer.seconds, answer.answer
    return min(times), answer


@cache
def has_r(package):
    """Whether R has a package. If not, it says which rows are skipped."""
    command = ["Rscript", "-e", f"library({package})"]
    found = which("Rscript") and subprocess.run(command, capture_output=True, check=False).returncode == 0
    if not found:
        print(f"Skipping the rows that need R and its package {package}.", file=sys.stderr)
    return found


def peak_bytes(job):
    """The most memory that Python and NumPy held at once for the job."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def relative_gap(ours, theirs):
    """The largest difference, relative to the peer's value or, near zero, to a hundredth."""
    ours, theirs = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    return float(np.max(np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1e-2)))


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def verdict(met, agrees=True):
    return "DISAGREES" if not agrees else "met" if met else "**missed**"


@dataclass(frozen=True)
class Race:
    """Our job against the fastest of ``peers``; the first peer's answer must be within ``tolerance`` of ours.

    ``others`` are further comparisons with our same timing: name -> (job, target), where a job that does
    less than ours may have no target.
    """

    name: str
    ours: Callable
    peers: dict
    target: float = 1.0
    tolerance: float = 1e-6
    gap: Callable = relative_gap
    others: dict = field(default_factory=dict)

    def run(self):
        ours, answer = best_time(self.ours, fewest=2)
        timed = {name: best_time(job) for name, job in self.peers.items()}
        gap = self.gap(answer, next(iter(timed.values()))[1])
        ratio = min(taken for taken, _ in timed.values()) / ours
        peers = "; ".join(f"{name} {seconds(taken)}" for name, (taken, _) in timed.items())
        outcome = verdict(ratio >= self.target, gap <= self.tolerance)
        yield self.name, seconds(ours), peers, f"{ratio:.3g}", f"{self.target:.3g}", f"{gap:.0e}", outcome
        for name, (job, target) in self.others.items():
            taken, _ = best_time(job)
            goal = ("", "", "") if target is None else (f"{target:.3g}", "", verdict(taken / ours >= target))
            yield "", "", f"{name} {seconds(taken)}", f"{taken / ours:.3g}", *goal


def limit(name, ours, against, ratio, most):
    """A row for a figure that must stay under ``most`` times another."""
    return name, ours, against, f"{ratio:.3g}", f"at most {most:g}", "", verdict(ratio <= most)


def line(cells):
    return "| " + " | ".join(cells) + " |"
