"""Cut a main thread's time into pieces, and tell the model's from the rest.

The model is the modules' calls, the operators that have a gradient, the backward pass and the optimizer. A function
that holds none of these is aside from it, whole. Of any other function, only its pauses between operators are.
"""

from functools import cached_property

import numpy as np

from wavelens.analysis.host.threads import HostThread, Stretches, overlap_ns, union
from wavelens.analysis.timeline.callers import own_functions
from wavelens.analysis.timeline.host import Spans, picked
from wavelens.analysis.timeline.idle import LONG_PIECE_NS
from wavelens.analysis.timeline.range_names import INTERRUPTIONS, PYTHON_FRAME, Chore
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import Integers, distinct_sorted, groups, innermost, is_inside, merged, parents

_BACKWARD, _MODULE = r"^autograd::engine::|Backward\d*$", r"^nn\.Module: "
_PYTORCH_CALL = rf"^torch/|{_MODULE}|^<built-in method \w+ of (Tensor|type) "
_UPDATE = r"^Optimizer\.|run_backward"
_MODEL_OPERATORS = rf"{_BACKWARD}|^c10d::|^Torch-Compiled Region"
_MODEL_FRAMES = (
    rf"{_MODULE}|{_UPDATE}|^DistributedDataParallel\.|^torch/(distributed/distributed_c10d|nn/utils/|amp/|optim/)"
)
# A function is bound by calling operators if it calls this many in a step, and they take less than this on average.
_MANY_OPERATORS, _TINY_NS = 500, 30_000


class Pieces:
    """Its steady steps, less its waits, cut wherever something begins or ends. Arrays have a row for each piece."""

    def __init__(self, thread: HostThread, with_gradient: Spans) -> None:
        self.thread, self._with_gradient = thread, thread.own(with_gradient)
        self.functions, self.calls = own_functions(thread.own(thread.host.sources)), _library_calls(thread)
        self._chores = thread.own(thread.host.chores)
        layers = (self.functions, self.calls, self._chores, thread.operators)
        edges = [times for each in layers for times in (each.starts, each.ends)]
        cuts = distinct_sorted(*thread.steps, *thread.waits, *self._model, *edges)
        is_kept = is_inside(*thread.steps, cuts[:-1]) & ~is_inside(*thread.waits, cuts[:-1])
        self.starts, self.ends = cuts[:-1][is_kept], cuts[1:][is_kept]

        rows = self._around(self.functions)
        # The user's innermost function, as a code of `functions`, and when it was entered.
        self.function, self._entered = picked(self.functions.codes, rows), picked(self.functions.starts, rows, 0)
        # A library can call back into the user's code, and so can an operator.
        self._call_rows = self._around(self.calls)
        self._call_rows[picked(self.calls.starts, self._call_rows) < self._entered] = NONE
        self._in_operator = picked(thread.operators.starts, self._around(thread.operators)) >= self._entered

    @property
    def call(self) -> Integers:
        """The library call that the function made, as a code of `calls`."""
        return picked(self.calls.codes, self._call_rows)

    @cached_property
    def aside(self) -> Integers:
        """The outermost function that is aside from the model, or NONE."""
        aside = self.functions.select(self._is_aside(self.functions))
        aside = aside.select(parents(aside.starts, aside.ends) == NONE)
        return picked(aside.codes, self._around(aside))

    @cached_property
    def owner(self) -> Integers:
        """The function that answers for the piece."""
        return np.where(self.aside != NONE, self.aside, self.function)

    @cached_property
    def chore(self) -> Integers:
        """A function that does a chore does the rest of its work for that, as when it formats what it logs."""
        chores, lengths = picked(self._chores.codes, self._around(self._chores), Chore.NONE), self.ends - self.starts
        # A compiler's own logging is part of compiling.
        chores[self._is_in(self._chores.called("compiling"))] = Chore.COMPILING
        for code, rows in groups(np.where(np.isin(chores, INTERRUPTIONS), NONE, self.aside)):
            if code != NONE and (by_chore := np.bincount(chores[rows], lengths[rows])[1:]).any():
                chores[rows] = by_chore.argmax() + 1
        return chores

    @cached_property
    def is_pause(self) -> np.ndarray:
        """It lies in a long gap between operators, or in a gap that the user's work aside from the model fills."""
        operators = self.thread.operators
        marks = np.sort(np.concatenate([operators.starts, operators.ends, *self.thread.steps]))
        gaps = np.diff(marks)[np.searchsorted(marks, self.starts, side="right") - 1]
        is_own_work = (self.aside != NONE) & ~self._of_call(self.calls.named(_PYTORCH_CALL))
        return np.asarray(~self._in_operator & ((gaps >= LONG_PIECE_NS) | is_own_work))

    @cached_property
    def is_among_tiny_operators(self) -> np.ndarray:
        """Its owner calls very many, very short operators."""
        operators, frames = self.thread.outermost, self.thread.frames
        owners = np.where(self._is_in(frames.select(frames.named(_UPDATE))), NONE, self.owner) + 1
        is_steady = is_inside(*merged(self.starts, self.ends), operators.starts)
        operators = operators.select(is_steady & ~operators.named(_BACKWARD))
        callers, size = owners[np.searchsorted(self.starts, operators.starts)], owners.max(initial=0) + 1
        # A call counts with the median of its kind, since another process can take the core in the middle of it.
        lengths = (operators.ends - operators.starts).astype(float)
        for _, rows in groups(callers * len(operators.names) + operators.codes):
            lengths[rows] = np.median(lengths[rows])
        counts, times = (np.bincount(callers, weights, size) for weights in (None, lengths))
        is_bound = (counts >= _MANY_OPERATORS * len(self.thread.steps[0])) & (times < _TINY_NS * counts)
        return np.asarray(is_bound[owners] & (owners > 0))

    @cached_property
    def is_detour(self) -> np.ndarray:
        """Garbage collection and compiling are not, since they have rules of their own."""
        is_chore, frames = self.chore != Chore.NONE, self.thread.frames
        if not len(self.thread.operators):
            return np.asarray(is_chore & ~np.isin(self.chore, INTERRUPTIONS))
        is_aside = (self.aside != NONE) | self._of_call(self._is_aside(self.calls))
        # Without gradients, an operator outside the modules may well be part of the model.
        is_aside &= self.thread.operators.named(_BACKWARD).any() | ~self._in_operator
        in_model, has_function = is_inside(*self._model, self.starts), self.function != NONE
        # The model's own functions can pause too, unless it is PyTorch's Python that does.
        in_models_function = is_inside(*self._model, self._entered) & ~self._of_call(self.calls.named(_PYTORCH_CALL))
        in_function = has_function & np.where(in_model, in_models_function, self._call_rows == NONE)
        is_untraced = ~has_function & ~in_model & ~self._is_in(frames.select(frames.named(PYTHON_FRAME)))
        is_found = is_chore | is_aside | self.is_among_tiny_operators | (self.is_pause & (in_function | is_untraced))
        return np.asarray(is_found & ~np.isin(self.chore, INTERRUPTIONS))

    def stretches(self, rows: Integers) -> Stretches:
        return merged(self.starts[rows], self.ends[rows])

    @cached_property
    def _model(self) -> Stretches:
        operators, frames = self.thread.operators, self.thread.frames
        model = frames.select(frames.named(_MODEL_FRAMES))
        if not len(self._with_gradient) and not model.named(_MODULE).any():
            # Nothing tells the model's operators from others.
            return union(model, operators)
        return union(model, self._with_gradient, operators.select(operators.named(_MODEL_OPERATORS)))

    def _is_aside(self, spans: Spans) -> np.ndarray:
        return np.asarray(overlap_ns(self._model, spans.starts, spans.ends) == 0)

    def _around(self, spans: Spans) -> Integers:
        return innermost(spans.starts, spans.ends, self.starts, self.ends)

    def _is_in(self, spans: Spans) -> np.ndarray:
        return is_inside(*union(spans), self.starts)

    def _of_call(self, is_so: np.ndarray) -> np.ndarray:
        return picked(is_so, self._call_rows, False).astype(bool)


def _library_calls(thread: HostThread) -> Spans:
    """Return the frames of libraries and built-ins that the user's code called directly."""
    frames = thread.frames.select(thread.frames.named(rf"{PYTHON_FRAME}|^<built-in|{_MODULE}"))
    is_users = np.isin(frames.ids, thread.host.sources.ids)
    return frames.select(~is_users & picked(is_users, parents(frames.starts, frames.ends), False).astype(bool))
