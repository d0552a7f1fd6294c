"""Choosing a model by cross-validation, and a tree by search."""

from covastats.selection.comparison import Comparison, compare
from covastats.selection.search import Search, search_tree

__all__ = ["Comparison", "Search", "compare", "search_tree"]
