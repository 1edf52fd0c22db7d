"""Find the `nn.Module` and the Python function that a range ran in. Backward work takes its forward operator's."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from wavelens.analysis.operators.autograd import passes_of
from wavelens.analysis.operators.context import PROCESS, THREAD
from wavelens.analysis.operators.spans import Spans
from wavelens.analysis.timeline.host import picked
from wavelens.analysis.timeline.work import NONE
from wavelens.model.database import Database
from wavelens.model.intervals import Integers, merged
from wavelens.model.own_code import split_pytorch_frame
from wavelens.model.part_columns import nullable

_MODULE = "nn.Module: "
# Backward work is placed by its forward operator, which lies in the same step. A step has fewer ranges than this.
_NEAR_RANGES = 500_000
# These pass a call on, and say nothing of who made it. A library of models, such as transformers, does say.
_PLUMBING = re.compile(
    r"<(?!stdin|ipython)|(.*/)?(torch|triton|aiter|sgl_kernel|torchinductor_\w+|lib/python[\d.]+(?!/\w+-packages))/"
)
_DECORATOR = re.compile(r"_*(wrap|decorat)\w*|inner|__torch_(function|dispatch)__")


@dataclass(frozen=True)
class Named:
    """A name for each of some ranges."""

    names: Sequence[str]
    # Indexes into `names`, or NONE.
    codes: Integers

    def __getitem__(self, row: int) -> str | None:
        return None if self.codes[row] == NONE else self.names[self.codes[row]]

    def otherwise(self, other: "Named") -> "Named":
        moved = np.where(other.codes == NONE, NONE, other.codes + len(self.names))
        return Named([*self.names, *other.names], np.where(self.codes == NONE, moved, self.codes))


class Places:
    """The places of some rows of `ranges`. Every result is in the order of `ids`, which ascend."""

    def __init__(self, database: Database, ids: Integers) -> None:
        self._database = database
        database.register("placed", pa.table([nullable(np.ascontiguousarray(ids, np.int64))], ["id"]))
        self.ids, processes, *columns = database.arrays(
            f"""SELECT id, {PROCESS}, {THREAD}, start_ns, coalesce(end_ns, start_ns) FROM ranges
                SEMI JOIN placed USING (id) ORDER BY id"""
        )
        spans, own = Spans(*columns), set(processes.tolist())
        in_process = f"{PROCESS} IN ({', '.join(map(str, [NONE, *own]))})"
        is_near = _near(database, spans, in_process, len(own))
        self._is_here = f"{in_process} AND {is_near}"
        self.passes = passes_of(database, spans, in_process, is_near)

    @cached_property
    def frames(self) -> Named:
        """PyTorch records the line on which a function begins, and not that of each call in it."""
        return self._innermost(*self.program_frames)

    @cached_property
    def program_frames(self) -> tuple[Spans, Named]:
        """All the frames of the program's own functions, in the processes that hold the ranges."""
        return self._ranges("kind = 'python' AND NOT starts_with(name, 'torch/')", _is_the_programs)

    @cached_property
    def lines(self) -> Named:
        return self.frames.otherwise(self._markers)

    @cached_property
    def modules(self) -> Named:
        """Paths such as `ResNet_0/Sequential_1/Conv2d_4`. Outside any module, a marker stands in."""
        frames, named = self._ranges(f"starts_with(name, '{_MODULE}')")
        outer = picked(named.codes, frames.around(frames._replace(starts=frames.starts - 1, ends=frames.ends + 2)))
        parents = dict(zip(named.codes[outer != NONE].tolist(), outer[outer != NONE].tolist(), strict=True))

        def path_of(code: int) -> str:
            chain = [code]
            while (parent := parents.get(chain[-1], code)) not in chain:
                chain.append(parent)
            return "/".join(named.names[each].removeprefix(_MODULE) for each in reversed(chain))

        paths = Named(list(map(path_of, range(len(named.names)))), named.codes)
        return self._innermost(frames, paths).otherwise(self._markers)

    @cached_property
    def _markers(self) -> Named:
        return self._innermost(*self._ranges("kind = 'marker' AND id NOT IN (SELECT id FROM main.steps)"))

    def _innermost(self, frames: Spans, named: Named) -> Named:
        return Named(named.names, picked(named.codes, self.passes.innermost(frames)[0]))

    def _ranges(self, condition: str, is_wanted: Callable[[str], bool] = bool) -> tuple[Spans, Named]:
        source, key = (
            f"FROM ranges WHERE {condition} AND end_ns >= start_ns AND {self._is_here}",
            "(hash(name) >> 1)::BIGINT",
        )
        *columns, keys = self._database.arrays(f"SELECT {THREAD}, start_ns, end_ns, {key} {source}")
        distinct = self._database.tuples(f"SELECT DISTINCT {key}, name {source} ORDER BY 1")
        names = {key: name for key, name in distinct if is_wanted(name)}
        known = np.array(list(names), np.int64)
        rows = np.isin(keys, known)
        return Spans(*columns).select(rows), Named(list(names.values()), np.searchsorted(known, keys[rows]))


def _near(database: Database, spans: Spans, in_process: str, processes: int) -> str:
    """Return a condition on `ranges`, so that placing a few spans does not fetch all of a long capture."""
    ((count, length_ns),) = database.tuples(
        f"SELECT count(*), max(end_ns) - min(start_ns) FROM ranges WHERE {in_process}"
    )
    if count <= _NEAR_RANGES * processes:
        return "true"
    reach_ns = length_ns * _NEAR_RANGES * processes // count
    stretches = zip(*merged(spans.starts - reach_ns, spans.ends + reach_ns), strict=True)
    return f"({' OR '.join(f'(end_ns >= {first} AND start_ns <= {last})' for first, last in stretches)})"


def _is_the_programs(frame: str) -> bool:
    function, file, _ = split_pytorch_frame(frame)
    if file is None or _DECORATOR.fullmatch(function):
        return False
    return not _PLUMBING.match(file) and file.partition("/")[0].removesuffix(".py") not in sys.stdlib_module_names


def class_of(instance: str) -> str:
    """PyTorch numbers a class's instances, as in `Linear_3`."""
    return re.sub(r"_\d+$", "", instance)
