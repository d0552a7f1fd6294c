"""Which version of the kernels this process runs. Compiled code depends on no other file of the package."""

import hashlib
import os
from importlib import resources


def _hash_sources() -> str:
    digest = hashlib.sha256()
    for source in sorted(resources.files(__package__).iterdir(), key=lambda source: source.name):
        if _is_source(source.name):
            digest.update(hashlib.sha256(source.read_bytes()).digest())
    return digest.hexdigest()


def _is_source(name: str) -> bool:
    return name.endswith(".py") and not name.startswith(".")


def _modification_times() -> dict[str, int]:
    try:
        with os.scandir(os.path.dirname(__file__)) as entries:
            return {entry.name: entry.stat().st_mtime_ns for entry in entries if _is_source(entry.name)}
    except OSError:  # the package is in an archive, or has been removed
        return {}


_TIMES_AT_IMPORT = _modification_times()
SOURCES_HASH = _hash_sources()


def sources_changed() -> bool:
    """Whether an edit or an upgrade has come since the import, so that ``SOURCES_HASH`` may be wrong."""
    return _modification_times() != _TIMES_AT_IMPORT
