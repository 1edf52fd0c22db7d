"""Join the backward pass to the forward operators that it differentiates, and find what it recomputes."""

from dataclasses import dataclass

import numpy as np

from wavelens.analysis.operators.context import PROCESS, THREAD
from wavelens.analysis.operators.spans import Spans, latest_before
from wavelens.analysis.timeline.host import picked
from wavelens.analysis.timeline.work import NONE
from wavelens.model.database import Database
from wavelens.model.intervals import Integers

# The engine's range lies around that of a node, such as `MmBackward0`, and around adding up the node's gradients.
_IS_ENGINE = "starts_with(name, 'autograd::engine::evaluate_function')"
_IS_NODE = r"(kind = 'operator' AND regexp_matches(name, 'Backwards?\d*$|^torch::autograd::'))"


@dataclass(frozen=True)
class Passes:
    """What autograd says of some spans of host time."""

    spans: Spans
    # When the innermost backward node around each began, or NONE outside the backward pass.
    node_starts: Integers
    # It is a forward operator that runs again inside the backward pass, as under activation checkpointing.
    is_recomputed: np.ndarray
    # The moment of the forward operator that made that node. Its thread is NONE if it was not recorded.
    forward: Spans

    @property
    def is_backward(self) -> np.ndarray:
        return np.asarray((self.node_starts != NONE) & ~self.is_recomputed)

    def innermost(self, frames: Spans) -> tuple[Integers, np.ndarray]:
        """The row of the innermost frame around each span, or NONE, and whether it is that of its forward operator."""
        own = frames.around(self.spans)
        # In the backward pass, only a frame that began inside the node says more than "backward() was called".
        borrows = (self.forward.threads != NONE) & (picked(frames.starts, own) < self.node_starts)
        return np.where(borrows, frames.around(self.forward), own), borrows


def passes_of(database: Database, spans: Spans, condition: str = "true", is_near: str = "true") -> Passes:
    """`condition` can keep the search to the processes that hold the spans, and `is_near` to some of their ranges."""
    *columns, keys, is_engine, is_node = database.arrays(
        f"""SELECT {THREAD}, start_ns, end_ns, if(sequence >= 0, (hash({PROCESS}, sequence) >> 2)::BIGINT, {NONE}),
                   {_IS_ENGINE}, {_IS_NODE} FROM ranges
            WHERE kind <> 'python' AND end_ns >= start_ns AND (sequence >= 0 OR {_IS_ENGINE} OR {_IS_NODE})
              AND {condition} AND {is_near}"""
    )
    ranges, is_backward = Spans(*columns), is_engine | is_node
    nodes, node_keys, forwards = ranges.select(is_backward), keys[is_backward], ranges.select(~is_backward)
    # Only an operator that records a graph has a sequence number, and inside a node it has one of its own.
    node_of_forward = nodes.around(forwards)
    runs_again = (node_of_forward != NONE) & (picked(node_keys, node_of_forward) != keys[~is_backward])
    node_starts, forward_rows = picked(nodes.starts, nodes.around(spans)), forwards.around(spans)
    is_recomputed = picked(runs_again, forward_rows, False) & (picked(forwards.starts, forward_rows) >= node_starts)

    # Each thread counts for itself. A backward pass inside another one differentiates what was run again.
    just_before = Spans(nodes.threads, nodes.starts - 1, nodes.starts + 3)
    is_nested = ranges.select(is_node & ~is_engine).around(just_before) != NONE
    made_by = latest_before(
        2 * keys[~is_backward] + runs_again, forwards.starts, 2 * node_keys + is_nested, nodes.starts
    )
    by_sequence = [nodes.threads, nodes.starts, picked(forwards.threads, made_by), picked(forwards.starts, made_by)]
    # An arrow is exact, and comes later here, so that it wins.
    threads, times, forward_threads, forward_starts = (
        np.concatenate([own[node_keys != NONE], arrows])
        for own, arrows in zip(by_sequence, _arrows(database, condition), strict=True)
    )
    # AccumulateGrad has no number, and follows the node that computed its gradient.
    links = np.where(node_starts == NONE, NONE, latest_before(threads, times, spans.threads, spans.starts))
    starts = picked(forward_starts, links)
    return Passes(
        spans, node_starts, is_recomputed.astype(bool), Spans(picked(forward_threads, links), starts, starts + 2)
    )


def _arrows(database: Database, condition: str) -> list[Integers]:
    """The thread and time of each arrow's backward end, and those of its forward end."""
    return database.arrays(
        f"""SELECT arg_max({THREAD}, start_ns), max(start_ns), arg_min({THREAD}, start_ns), min(start_ns)
            FROM autograd_flows WHERE {condition} GROUP BY {PROCESS}, flow HAVING count(*) = 2"""
    )
