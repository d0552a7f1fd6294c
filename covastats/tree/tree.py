"""The class tree."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.errors import TooLargeError, TreeError, listing
from covastats.limits import MAX_CLASSES
from covastats.tree.notations import (
    Close,
    Leaf,
    Open,
    Token,
    balanced,
    from_nested,
    from_newick,
    leaf,
    leaves_of,
    nested_from_table,
    write_newick,
)


@dataclass(frozen=True)
class Node:
    """An inner node, which a model turns into one stage.

    Branch ``b`` holds ``tree.leaves[bounds[b]:bounds[b + 1]]``, and ``children[b]`` is its index in
    ``tree.nodes``, or -1 for a single class. The root's ``parent`` is -1.
    """

    name: str | None
    bounds: tuple[int, ...]
    children: tuple[int, ...]
    parent: int
    depth: int


@dataclass(frozen=True, init=False, repr=False)
class Tree:
    """An immutable hierarchy of classes, with two or more branches at each node.

    ``spec`` is nested tuples or lists of labels. ``{name: (...)}`` names a node, and a ``Tree`` may
    stand as a branch. Nodes are listed depth first from the root, branches in order.

    >>> Tree(("not.work", {"working": ("parttime", "fulltime")})).stage_names
    ('not.work vs working', 'parttime vs fulltime')
    """

    tokens: tuple[Token, ...]
    leaves: tuple[Any, ...] = field(compare=False)
    nodes: tuple[Node, ...] = field(compare=False)
    searched: bool = field(default=False, compare=False)
    search: Any = field(default=None, compare=False)

    def __init__(self, spec: Any) -> None:
        if isinstance(spec, str):
            raise TreeError(f"Use Tree.parse({spec!r}) for Newick text; Tree() takes nested tuples.")
        self._build(from_nested(spec))

    @classmethod
    def _from_tokens(cls, tokens: Iterable[Token]) -> "Tree":
        tree = cls.__new__(cls)
        tree._build(tokens)
        return tree

    def _build(self, tokens: Iterable[Token]) -> None:
        for name, value in zip(("tokens", "leaves", "nodes"), _check(tokens), strict=True):
            object.__setattr__(self, name, value)

    @classmethod
    def chain(cls, labels: Iterable[Hashable]) -> "Tree":
        """Each class against all later ones: the sequential, or continuation-ratio, logit."""
        leaves = leaves_of(labels)
        opening: list[Token] = [token for item in leaves[:-1] for token in (Open(), item)]
        return cls._from_tokens([*opening, *leaves[-1:], *[Close()] * (len(leaves) - 1)])

    @classmethod
    def balanced(cls, labels: Iterable[Hashable]) -> "Tree":
        """The labels halved again and again, in the order given."""
        return cls._from_tokens(from_nested(balanced(leaves_of(labels))))

    @classmethod
    def flat(cls, labels: Iterable[Hashable]) -> "Tree":
        """One node with a branch for each class: the multinomial logit."""
        return cls._from_tokens([Open(), *leaves_of(labels), Close()])

    @classmethod
    def parse(cls, text: str) -> "Tree":
        """Read Newick text such as ``(a,(b,c)working)``. Its labels match the data's by their text."""
        return cls._from_tokens(from_newick(text))

    @classmethod
    def from_table(cls, table: Any, columns: Sequence[Hashable] | None = None) -> "Tree":
        """The taxonomy in a DataFrame's columns, coarsest first; the last column holds the classes.

        Branches follow each column's category order, else sorted order. Nodes with one child
        collapse, an empty rank is skipped, and a row without a class is ignored.
        """
        return cls._from_tokens(from_nested(nested_from_table(table, columns)))

    @classmethod
    def coerce(cls, tree: Any) -> "Tree":
        """A tree from a ``Tree``, nested tuples or Newick text."""
        if isinstance(tree, Tree):
            return tree
        return cls.parse(tree) if isinstance(tree, str) else cls(tree)

    def as_searched(self, search: Any = None) -> "Tree":
        """An equal tree, marked as chosen by the data, so that a fit on it says so.

        ``search`` holds the settings with which ``compare`` can repeat that choice inside each fold.
        """
        tree = copy(self)
        object.__setattr__(tree, "searched", True)
        object.__setattr__(tree, "search", search)
        return tree

    def to_newick(self) -> str:
        """The Newick text that ``Tree.parse`` reads back."""
        return write_newick(self.tokens)

    def to_nested(self) -> tuple[Any, ...]:
        """Nested tuples of the labels, without node names."""
        stack: list[list[Any]] = [[]]
        for token in self.tokens:
            if isinstance(token, Open):
                stack.append([])
            else:
                branch = token.label if isinstance(token, Leaf) else tuple(stack.pop())
                stack[-1].append(branch)
        return stack[0][0]

    @property
    def is_binary(self) -> bool:
        """Whether every node has two branches."""
        return len(self.nodes) == len(self.leaves) - 1

    def branches(self, stage: int) -> tuple[tuple[Any, ...], ...]:
        """The classes in each branch of a node."""
        return tuple(self.leaves[start:stop] for start, stop in pairwise(self.nodes[stage].bounds))

    def group_name(self, stage: int) -> str:
        """A node as a group of classes: its own name, else its classes in braces."""
        node = self.nodes[stage]
        if node.name is not None:
            return node.name
        start, stop = node.bounds[0], node.bounds[-1]
        shown = (
            self.leaves[start:stop]
            if stop - start < 4
            else (self.leaves[start], "...", self.leaves[stop - 1])
        )
        return "{" + ", ".join(map(str, shown)) + "}"

    def branch_names(self, stage: int) -> tuple[str, ...]:
        """Short text for each branch of a node."""
        node = self.nodes[stage]
        return tuple(
            str(self.leaves[start]) if child < 0 else self.group_name(child)
            for start, child in zip(node.bounds, node.children, strict=False)
        )

    @cached_property
    def stage_names(self) -> tuple[str, ...]:
        """The distinct name under which each node appears in every table."""
        names = [
            " vs ".join(self.branch_names(stage))
            if len(node.children) < 4
            else f"within {self.group_name(stage) if stage or node.name else 'all classes'}"
            for stage, node in enumerate(self.nodes)
        ]
        return numbered_apart(names)

    def stage_index(self, key: int | str) -> int:
        """The position of a node, given its position, its stage name or its own name."""
        return find_stage(key, self.stage_names, [node.name for node in self.nodes])

    def match(self, classes: Iterable[Hashable], source: str = "the data") -> "Tree":
        """This tree with the given labels as its leaves, matched by value or else by text.

        Raises ``TreeError`` unless the two hold the same classes. ``source`` names the other side.
        """
        labels = [leaf(label).label for label in classes]
        by_value = {label: label for label in labels}
        by_text = {text: label for label in labels for text in spellings(label)}
        found = {item: by_value.get(item, by_text.get(str(item))) for item in self.leaves}
        extra = [item for item, label in found.items() if label is None]
        used = set(found.values())
        lacking = [label for label in labels if label not in used]
        problems = []
        if lacking:
            problems.append(f"The tree lacks class {listing(lacking)} of {source}.")
        if extra:
            problems.append(f"Class {listing(extra)} is in the tree but not in {source}.")
        if problems:
            raise TreeError(" ".join(problems) + " Each class must be in both, once.")
        if all(type(item) is type(label) and item == label for item, label in found.items()):
            return self
        matched = self._from_tokens(
            Leaf(found[token.label]) if isinstance(token, Leaf) else token for token in self.tokens
        )
        return matched.as_searched(self.search) if self.searched else matched

    def leaf_positions(self, classes: Sequence[Hashable]) -> Array:
        """For each leaf in order, its position in ``classes``, which the tree must already match."""
        position = {label: index for index, label in enumerate(classes)}
        return np.array([position[label] for label in self.leaves], dtype=np.intp)

    def branch_table(self, classes: Sequence[Hashable]) -> Array:
        """Classes by stages: the branch that holds each class, or -1 where it is not below the node."""
        rows = self.leaf_positions(classes)
        table = np.full((len(classes), len(self.nodes)), -1, dtype=np.int16)
        for stage, node in enumerate(self.nodes):
            for branch, (start, stop) in enumerate(pairwise(node.bounds)):
                table[rows[start:stop], stage] = branch
        return table

    def draw(self) -> str:
        """A text drawing, in which ``[i]`` marks stage ``i``."""
        lines = []
        pending: list[tuple[str, str, int, int]] = [("", "", 0, 0)]
        while pending:
            lead, indent, stage, start = pending.pop()
            if stage < 0:
                lines.append(f"{lead}{self.leaves[start]}")
                continue
            node = self.nodes[stage]
            lines.append(f"{lead}[{stage}]" + ("" if node.name is None else f" {node.name}"))
            for branch in reversed(range(len(node.children))):
                fork, stem = ("`-- ", "    ") if branch == len(node.children) - 1 else ("|-- ", "|   ")
                pending.append((indent + fork, indent + stem, node.children[branch], node.bounds[branch]))
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.draw()

    def __repr__(self) -> str:
        return f"Tree.parse({self.to_newick()!r})"


def numbered_apart(names: Sequence[str]) -> tuple[str, ...]:
    """The names, with its position added to any that another shares."""
    uses = Counter(names)
    return tuple(name if uses[name] == 1 else f"{name} [{index}]" for index, name in enumerate(names))


def find_stage(key: Any, names: Sequence[str], aliases: Sequence[Any]) -> int:
    """The position of a stage, given as a position, one of ``names`` or one of ``aliases``."""
    if isinstance(key, int | np.integer):
        if -len(names) <= key < len(names):
            return int(key) % len(names)
    elif key in names:
        return names.index(key)
    elif key is not None and key in aliases:
        return aliases.index(key)
    raise TreeError(
        f"There is no stage {key!r}. Give a position below {len(names)} or one of {listing(names)}."
    )


def spellings(label: Hashable) -> list[str]:
    """How a label may be typed. A whole number is 1 or 1.0, as one gap turns a column of them to floats."""
    text = str(label)
    whole = type(label) is int or (isinstance(label, float) and text.endswith(".0"))
    return [text, text.removesuffix(".0") if "." in text else f"{text}.0"] if whole else [text]


def _check(source: Iterable[Token]) -> tuple[tuple[Token, ...], tuple[Any, ...], tuple[Node, ...]]:
    tokens: list[Token] = []
    leaves: list[Any] = []
    nodes: dict[int, Node] = {}
    unfinished: list[tuple[int, list[int], list[int]]] = []
    for token in source:
        tokens.append(token)
        if isinstance(token, Close):
            index, starts, children = unfinished.pop()
            if len(children) < 2:
                held = f"only {listing(leaves[starts[0] :])}" if children else "nothing"
                raise TreeError(
                    f"A node needs two or more branches, but one has a single branch or none: it holds {held}."
                )
            parent = unfinished[-1][0] if unfinished else -1
            nodes[index] = Node(token.name, (*starts, len(leaves)), tuple(children), parent, len(unfinished))
            continue
        index = len(nodes) + len(unfinished)
        if unfinished:
            unfinished[-1][1].append(len(leaves))
            unfinished[-1][2].append(index if isinstance(token, Open) else -1)
        if isinstance(token, Open):
            unfinished.append((index, [], []))
        else:
            leaves.append(token.label)
        if max(len(leaves), len(unfinished)) > MAX_CLASSES:
            raise TooLargeError(
                f"The tree has more than {MAX_CLASSES:,} classes or levels, which is the limit."
            )
    if not nodes:
        raise TreeError(f"A tree needs two or more classes, but got {listing(leaves) or 'none'}.")
    for keys in (leaves, [str(label) for label in leaves]):
        if repeated := [label for label, uses in Counter(keys).items() if uses > 1]:
            raise TreeError(f"Class {listing(repeated)} appears more than once in the tree.")
    names = [node.name for node in nodes.values() if node.name is not None]
    if repeated := [name for name, uses in Counter([*names, *map(str, leaves)]).items() if uses > 1]:
        raise TreeError(f"The node name {listing(repeated)} is also that of another node or of a class.")
    return tuple(tokens), tuple(leaves), tuple(nodes[index] for index in range(len(nodes)))
