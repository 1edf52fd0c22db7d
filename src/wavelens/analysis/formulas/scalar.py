"""Arithmetic on whole curves, at the times that they share."""

import re
from collections.abc import Mapping
from functools import reduce

import numpy as np

from wavelens.analysis.formulas.counters import Curve
from wavelens.analysis.formulas.evaluation import Evaluator
from wavelens.analysis.formulas.syntax import Formula, names_in, parse
from wavelens.analysis.formulas.tensors import Tensor
from wavelens.runtime.context import Context
from wavelens.runtime.errors import UsageError

_RULES = {"sum", "product", "signed", "number", "name", "cellwise", "arguments"}
_FUNCTIONS = ("abs", "min", "max")
_MAX_CHARACTERS = 4096


class _ScalarEvaluator(Evaluator):
    def operate(self, left: Tensor, operator: str, right: Tensor) -> Tensor:
        if operator == "/" and (right.values == 0).any():
            raise UsageError("Division by zero in the formula. capture_analyze's `tensor` gives null there instead.")
        return super().operate(left, operator, right)


def parse_scalar(text: str, series_count: int) -> tuple[Formula, dict[str, int]]:
    """The formula, and the number of the series behind each name in it."""
    try:
        if len(text) > _MAX_CHARACTERS:
            raise UsageError(f"it is too long, at over {_MAX_CHARACTERS:,} characters")
        formula = parse(text)
        for node in formula.iter_subtrees():
            if node.data not in _RULES or (node.data == "cellwise" and node.children[0] not in _FUNCTIONS):
                raise UsageError("`scalar` has only + - * /, abs, min and max; `tensor` has more")
        names = names_in(formula)
        known = f"C0 to C{series_count - 1}, the rows of `counters`" if series_count else "none in this capture"
        for name in names:
            if not re.fullmatch(r"C\d{1,9}", name) or int(name[1:]) >= series_count:
                raise UsageError(f"unknown counter {name[:100]}; there are {known}")
        if not names:
            raise UsageError(f"it needs at least one counter; there are {known}")
    except UsageError as error:
        raise UsageError(f"Invalid formula: {error}.") from None
    return formula, {name: int(name[1:]) for name in names}


def evaluate_scalar(formula: Formula, curves: Mapping[str, Curve], context: Context) -> Curve:
    first, *others = curves.values()
    if len(scopes := {curve.scope for curve in curves.values()}) > 1:
        raise UsageError(f"The counters must share one scope, but have {' and '.join(sorted(scopes)[:2])}.")
    times, values = first.times, {name: curve.values for name, curve in curves.items()}
    if not all(np.array_equal(times, curve.times) for curve in others):
        times = reduce(np.intersect1d, (curve.times for curve in others), times)
        values = {name: curve.values[np.searchsorted(curve.times, times)] for name, curve in curves.items()}
    if not len(times):
        raise UsageError(
            "The counters share no timestamp, as when they come from separate passes. "
            "capture_analyze's `tensor` can relate their totals, as sum[A] / sum[B]."
        )
    tensors = {name: Tensor.of(some.reshape(1, 1, 1, -1)) for name, some in values.items()}
    return Curve(first.scope, times, _ScalarEvaluator(tensors.__getitem__, context).evaluate(formula).values.ravel())
