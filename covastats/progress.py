"""Progress bars that appear only on a terminal, and only once the work has proved slow."""

from tqdm import tqdm

DELAY_SECONDS = 2.0


def progress_bar(description: str, total: float | None = None, unit: str = "step") -> tqdm:
    """A bar on standard error; use it as a context manager and call ``update``."""
    return tqdm(desc=description, total=total, unit=unit, delay=DELAY_SECONDS, disable=None, leave=False)
