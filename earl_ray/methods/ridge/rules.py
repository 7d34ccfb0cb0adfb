"""Conjunctions of conditions on a table's columns, from random trees, as in RuleFit (Friedman and Popescu, 2008).

They let a linear head follow sharp rules in several columns, which smooth kernels only approximate.
"""

import math

import numpy as np
import torch

from earl_ray.backbones.growing import GrowingModule
from earl_ray.methods.ridge.directions import random_trees

# The trees see at most so many rows, which keeps them quick.
ROWS_FOR_RULES = 20_000
# The number of rules grows with the square root of the rows, as that of the Fourier features does.
_RULES_BY_ROOT_OF_ROWS = 24
_MOST_RULES = 1024
# Trees repeat each other's first splits, so they have room for about twice as many rules as are taken.
_TREES = 24
_TREES_TO_FILL_THE_RULES = 10
# A rule that held for one row would only memorise its label.
_SMALLEST_LEAF = 2


class Rules(GrowingModule):
    """Maps rows to whether each rule holds. A condition compares a column with a threshold or with a category."""

    columns: torch.Tensor  # by condition
    values: torch.Tensor
    is_threshold: torch.Tensor
    signs: torch.Tensor  # by condition and rule: 1 if it must hold, -1 if it must not, and else 0

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("values", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("is_threshold", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("signs", torch.zeros(0, 0, dtype=torch.int8))

    def __len__(self) -> int:
        return self.signs.shape[1]

    def forward(self, numbers: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        is_above, is_equal = numbers[:, self.columns] > self.values, codes[:, self.columns] == self.values
        holds, signs = torch.where(self.is_threshold, is_above, is_equal).float(), self.signs.float()
        return holds @ signs == signs.relu().sum(0)

    def grow(
        self,
        numbers: dict[int, np.ndarray],
        categories: dict[tuple[int, float], np.ndarray],
        labels: np.ndarray,
        random: np.random.Generator,
    ) -> None:
        """Take a rule from each split of the trees: the conditions that lead to its left side.

        `numbers` has the values of each column, and `categories` whether each row has a code in a column.
        """
        if len(np.unique(labels)) < 2 or not (numbers or categories):
            return
        # The trees draw their thresholds evenly, which suits ranks better than values with a long tail.
        ranked = [np.unique(values, return_inverse=True) for values in numbers.values()]
        inputs = np.column_stack([*(ranks for _, ranks in ranked), *categories.values()]).astype(np.float32)
        wanted = min(_MOST_RULES, int(_RULES_BY_ROOT_OF_ROWS * math.sqrt(len(labels))))
        leaves = max(2, wanted // _TREES_TO_FILL_THE_RULES)
        forest = random_trees(inputs, labels, random, _TREES, min_samples_leaf=_SMALLEST_LEAF, max_leaf_nodes=leaves)
        number_columns, category_codes = list(numbers), list(categories)

        def condition(position: int, threshold: float) -> tuple[int, float, bool]:
            if position >= len(ranked):
                return (*category_codes[position - len(ranked)], False)
            return number_columns[position], ranked[position][0][int(threshold) :][:2].mean(), True

        # Two rules that hold for the same rows have the same sum of these.
        keys = random.integers(2**40, size=len(labels))
        rules: dict[int, dict[tuple[int, float, bool], int]] = {}
        for tree in (each.tree_ for each in forest.estimators_):
            rows_key = tree.decision_path(inputs).T @ keys
            paths: dict[int, dict[tuple[int, float, bool], int]] = {0: {}}
            for node in np.flatnonzero(tree.children_left > 0):
                split, left = condition(tree.feature[node], tree.threshold[node]), tree.children_left[node]
                paths[left], paths[tree.children_right[node]] = {**paths[node], split: -1}, {**paths[node], split: 1}
                rules.setdefault(rows_key[left], paths[left])
        self._keep(list(rules.values())[:wanted])

    def clear(self) -> None:
        """Drop all rules."""
        self._keep([])

    def _keep(self, rules: list[dict[tuple[int, float, bool], int]]) -> None:
        place_of = {each: place for place, each in enumerate(dict.fromkeys(each for rule in rules for each in rule))}
        signs = np.zeros((len(place_of), len(rules)), np.int8)
        for number, rule in enumerate(rules):
            signs[[place_of[each] for each in rule], number] = list(rule.values())
        self.signs = torch.from_numpy(signs).to(self.signs)
        for position, name in enumerate(("columns", "values", "is_threshold")):
            setattr(self, name, self.get_buffer(name).new_tensor([each[position] for each in place_of]))
