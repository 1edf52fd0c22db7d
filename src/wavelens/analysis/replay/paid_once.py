"""Find the nodes that a change leaves alone: the lead-in, and start-up."""

import numpy as np

from wavelens.analysis.replay.builder import HostNodes
from wavelens.analysis.replay.launches import GpuNodes, RankNodes
from wavelens.analysis.segments.segment import Segment
from wavelens.analysis.timeline.in_scope import gpus_in_scope
from wavelens.analysis.timeline.records import RankRecords
from wavelens.analysis.timeline.steps import step_ids
from wavelens.analysis.timeline.work import COMMUNICATION, NONE
from wavelens.model.intervals import Integers, is_among, is_inside, merged


def start_up_of(segment: Segment, rank: RankRecords) -> tuple[Integers, Integers]:
    """Return the stretches of a rank's time that are paid once."""
    stretches = [np.zeros((2, 0), np.int64)]
    for own in (each.start_up for gpu in rank.gpus if (each := gpus_in_scope(segment).get(gpu.work.gpu))):
        stretches.append(np.array([own.gap_starts, own.gap_ends]))
        if own.ends_ns:
            stretches.append(np.array([[rank.extent_ns[0]], [own.ends_ns]]))
    if not rank.gpus and not (analysis := segment.analysis).scope.given:
        steps = rank.host.steps
        warm_up = steps.select(is_among(steps.ids, step_ids(analysis).warm_up))
        stretches.append(np.array([warm_up.starts, warm_up.ends]))
    return merged(*np.concatenate(stretches, axis=1))


def lead_in_nodes(count: int, gpus: list[GpuNodes]) -> np.ndarray:
    """Return whether each of `count` nodes is work from before the recording."""
    is_lead_in = np.zeros(count, bool)
    for gpu in gpus:
        work, frame = gpu.records.work, gpu.records.frame
        cycles = np.maximum(np.searchsorted(frame.opens, work.starts, side="right") - 1, 0)
        is_lead_in[gpu.nodes[work.starts < frame.starts[cycles]]] = True
    return is_lead_in


def start_up_nodes(segment: Segment, host: HostNodes, ranks: list[RankNodes], gpus: list[GpuNodes]) -> np.ndarray:
    """Return whether each node is part of start-up."""
    is_start_up = np.zeros(host.first + len(host.times), bool)
    for gpu in (gpu for gpu in gpus if gpu.records.work.gpu in gpus_in_scope(segment)):
        work = gpu.records.work
        once = gpus_in_scope(segment)[work.gpu].start_up
        # With no launch, the gap before some work is part of its node.
        follows_gap = (gpu.records.launches == NONE) & is_inside(once.gap_starts, once.gap_ends, work.starts - 1)
        is_early = follows_gap | (work.starts < (once.ends_ns or work.starts[0]))
        entries = gpu.nodes - (work.kinds == COMMUNICATION)
        is_start_up[gpu.nodes[is_early]] = is_start_up[entries[is_early]] = True
    for rank in ranks:
        stretches = start_up_of(segment, rank.records)
        for rows in map(host.of_chain, rank.chains):
            is_start_up[host.first :][rows] = is_inside(*stretches, host.times[rows] - 1)
    return is_start_up
