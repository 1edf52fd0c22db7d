"""How each track fared in a segment's replay, and the whole job's time that follows from all segments."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wavelens.analysis.replay.tracks import Track
from wavelens.analysis.timeline.work import RankId
from wavelens.model.intervals import Integers, merged


@dataclass(frozen=True)
class Course:
    owner: RankId
    # When its first stretch was recorded to start, and its last to end.
    recorded_start_ns: int
    recorded_end_ns: int
    # As replayed: its stretches in scope, the lengths of its steady steps, and the host's own work for it.
    starts: Integers
    ends: Integers
    steps_ns: Integers
    host_ns: int

    @property
    def rank(self) -> RankId:
        return RankId(self.owner.run, self.owner.rank, self.owner.host)

    @staticmethod
    def of(track: Track, starts: Integers, ends: Integers, steps_ns: Integers, host_ns: int = 0) -> "Course":
        return Course(track.id, int(track.starts[0]), int(track.ends[-1]), starts, ends, steps_ns, host_ns)


@dataclass(frozen=True)
class Times:
    # Wall time, not a sum over GPUs.
    total_ns: float
    # The mean of the steady steps, if there are any.
    step_ns: float | None
    host_ns: Counter[RankId] = field(default_factory=Counter)


def windows_of(courses: Iterable[Course]) -> dict[int, tuple[Integers, Integers]]:
    """Return, by run, the stretches of replayed time that are in scope."""
    by_run = defaultdict(list)
    for course in courses:
        by_run[course.owner.run].append((course.starts, course.ends))
    return {run: merged(*map(np.concatenate, zip(*own, strict=True))) for run, own in by_run.items()}


def times_of(segments: Sequence[list[Course]]) -> Times:
    courses, host_ns = _on_one_clock(segments), Counter[RankId]()
    for course in courses:
        host_ns[course.owner] += course.host_ns
    steps = np.concatenate([np.zeros(0), *(course.steps_ns for course in courses)])
    total_ns = sum(int((ends - starts).sum()) for starts, ends in windows_of(courses).values())
    return Times(total_ns, float(steps.mean()) if len(steps) else None, host_ns)


def _on_one_clock(segments: Sequence[list[Course]]) -> list[Course]:
    """Each segment's replay has a clock of its own. Move each track so that it goes on from where it had got to."""
    placed: list[Course] = []
    # The latest course of each track and of each rank.
    latest: dict[RankId, Course] = {}
    for courses in segments:
        shifts, by_run = {}, defaultdict[int, list[int]](list)
        for course in courses:
            if before := latest.get(course.owner, latest.get(course.rank)):
                skipped_ns = course.recorded_start_ns - before.recorded_end_ns
                by_run[course.owner.run].append(shift := int(before.ends[-1]) + skipped_ns - int(course.starts[0]))
                if before.owner == course.owner and not skipped_ns:
                    shifts[course.owner] = shift
        # A track that is new, or was out of scope at the cut, moves with the others of its run or else comes last.
        common = {run: max(some) for run, some in by_run.items()} | {owner.run: ns for owner, ns in shifts.items()}
        horizon = max((int(each.ends[-1]) for each in placed), default=0)
        for course in courses:
            shift = shifts.get(course.owner, common.get(course.owner.run, horizon))
            placed.append(replace(course, starts=course.starts + shift, ends=course.ends + shift))
            latest[course.owner] = latest[course.rank] = placed[-1]
    return placed
