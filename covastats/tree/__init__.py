"""Class trees: immutable values that know nothing about data."""

from covastats.tree.notations import Node
from covastats.tree.tree import Tree

__all__ = ["Node", "Tree"]
