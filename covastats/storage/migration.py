"""The plain data of an older format as that of the current one, so that the reader knows only the latter.

A migrated model gives the numbers that it gave when it was saved. Each step changes the data in place, and
reads it through ``Field``, since a file whose checksums fit may still hold anything.
"""

from covastats.design.encoder import checksum
from covastats.storage.fields import Field


def migrate_format_1(model: Field) -> None:
    """Turn a model of format 1, whose file has passed its checksum, into one of format 2."""
    _migrate_design(model["design"])


def _migrate_design(design: Field) -> None:
    """The design has a checksum of its own, which is checked before the change and renewed after it."""
    stated = design["checksum"].text()
    content = design.object()
    del content["checksum"]
    if checksum(content) != stated:
        design.refuse("has changed since it was saved")
    content["checksum"] = checksum(content)
