"""All that a capture knows about a kernel, for each shape that it was launched with."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from wavelens.analysis.kernel.counters import Metrics, Pass, blank_dispatches, metrics_of, passes_of
from wavelens.analysis.kernel.launches import Launches, gpus_of, launches_of
from wavelens.analysis.kernel.memory_path import Level, memory_path
from wavelens.analysis.kernel.resources import Halving, Usage, register_halving, usage_of
from wavelens.analysis.kernel.roofline import Roofline, roofline_of
from wavelens.hardware.gpu import FEWEST_COMPUTE_UNITS, Gpu
from wavelens.hardware.mnemonics import instruction_class
from wavelens.hardware.occupancy import Occupancy, family_of, occupancy
from wavelens.model.compiled import CompiledKernel
from wavelens.model.database import Database
from wavelens.model.kernel_names import UNNAMED, KernelName

if TYPE_CHECKING:
    from wavelens.analysis.kernel.costs import Costs

_MOST_EXAMINED, _LEAST_SHARE = 50, 0.02
# The older kernel CSV has the whole of a launch's LDS, and is told apart by having no registers.
_STATIC_LDS_FORMATS = ("rocprofv3-csv", "rocprofv3-counters", "rocprof-compute")
# A library has thousands of instances of one template, and each kernel is held against them all.
_parsed = lru_cache(maxsize=2**14)(KernelName.parse)


@dataclass(frozen=True)
class KnownKernel:
    # None for samples that name no kernel.
    kernel: str | None
    label: str
    category: str
    total_ns: int | None = None
    # Its traced cycles or its samples.
    cost: int | None = None


@dataclass(frozen=True)
class Inspection:
    """One kernel with one launch shape. Costs by instruction do not depend on the shape."""

    kernel: str | None
    label: str
    category: str
    launches: Launches
    device: Gpu
    passes: list[Pass]
    halving: Halving
    # Its launches come from a file that leaves dynamic LDS out.
    has_static_lds: bool
    # Long dispatches whose counters are all zero.
    blank_dispatches: int
    compiled: CompiledKernel | None
    # The path of the code object.
    file: str | None
    costs: "Costs | None"

    @cached_property
    def gpu(self) -> Gpu:
        compiled_for = self.compiled.architecture if self.compiled else None
        return self.device if self.device.architecture else replace(self.device, architecture=compiled_for)

    @cached_property
    def usage(self) -> Usage:
        halving = self.halving if self.gpu.architecture == "gfx950" else "no"
        return usage_of(self.launches, self.compiled, self.gpu, halving)

    @cached_property
    def occupancy(self) -> Occupancy | None:
        found = occupancy(self.gpu.architecture, self.usage.resources) if self.usage.resources else None
        return found and replace(found, is_upper_bound=self._may_have_dynamic_lds)

    @property
    def _may_have_dynamic_lds(self) -> bool:
        if self.compiled and self.compiled.dynamic_lds_bytes is not None:
            return False
        is_recorded = self.launches.lds_bytes is not None and not (self.has_static_lds and self.launches.vgprs)
        code = self.costs.instructions if self.costs and self.costs.listing.is_whole else []
        counters = self.metrics.counters if self.metrics else {}
        uses_none = (code and "lds" not in (instruction_class(each.text) for each in code)) or counters.get(
            "SQ_INSTS_LDS", counters.get("SQ_LDS_IDX_ACTIVE")
        ) == 0
        return not (is_recorded or uses_none)

    @property
    def units(self) -> int:
        """Return how many places there are for a workgroup to run."""
        family = family_of(self.gpu.architecture)
        return (self.gpu.compute_units or 0) // (family.compute_units_per_unit if family else 1)

    @cached_property
    def metrics(self) -> Metrics | None:
        return metrics_of(self.passes, self.gpu, self.launches) if self.passes else None

    @cached_property
    def roofline(self) -> Roofline | None:
        return roofline_of(self.metrics, self.gpu) if self.metrics else None

    @cached_property
    def memory_path(self) -> list[Level]:
        return memory_path(self.metrics, self.roofline, self.gpu) if self.metrics and self.roofline is not None else []


def known_kernels(database: Database) -> list[KnownKernel]:
    """Return the traced or sampled kernels by cost, and then the others by time, with the runtime's own last."""
    return database.records(
        KnownKernel,
        f"""
        WITH timed AS (SELECT kernel, sum(duration_ns) AS total_ns FROM dispatches GROUP BY kernel),
        costed AS (SELECT kernel, sum(coalesce(nullif(latency_cycles, 0), pc_samples)) AS cost FROM instructions
                   GROUP BY kernel HAVING cost > 0)
        SELECT coalesce(k.kernel, c.kernel) AS kernel, coalesce(label, c.kernel, '{UNNAMED}') AS label,
               coalesce(category, 'other') AS category, total_ns, cost
        FROM kernels k LEFT JOIN timed USING (kernel) FULL JOIN costed c ON k.kernel = c.kernel
        ORDER BY cost DESC NULLS LAST, starts_with(k.kernel, '__amd_rocclr_'), total_ns DESC NULLS LAST, 2""",
    )


def notable_kernels(database: Database, totals: Sequence[KnownKernel]) -> list[list[Inspection]]:
    """Inspect the kernels that a report should check. `totals` are the timed kernels, largest first."""
    if any(map(database.has_rows, ("counters", "instructions"))) or not totals:
        return inspect(database, known_kernels(database)[:_MOST_EXAMINED])
    # With no GPU described, only these could be objected to, and ruling them out is quicker than grouping.
    is_described = any(map(database.has_rows, ("devices", "compiled_kernels")))
    suspect = f"FROM dispatches WHERE scratch_bytes > 0 OR workgroups < {FEWEST_COMPUTE_UNITS}"
    if not is_described and not database.value(f"SELECT EXISTS ({suspect})"):
        return []
    least_ns = _LEAST_SHARE * sum(row.total_ns or 0 for row in totals)
    return inspect(database, [row for row in totals[:_MOST_EXAMINED] if (row.total_ns or 0) >= least_ns])


def inspect(
    database: Database, kernels: Sequence[KnownKernel], architecture: str | None = None
) -> list[list[Inspection]]:
    """Return each kernel's shapes, by time. `architecture` is used where the capture records none."""
    names = [row.kernel for row in kernels if row.kernel is not None]
    launches, gpus = launches_of(database, names), gpus_of(database)
    passes = passes_of(database, names, max(gpu.xcds or 1 for gpu in gpus.values()))
    static_runs = database.column(f"SELECT run FROM runs WHERE format_id IN {_STATIC_LDS_FORMATS}")
    is_gfx950 = "gfx950" in (architecture, *(gpu.architecture for gpu in gpus.values()))
    halving = register_halving(database) if is_gfx950 else "no"
    blank = blank_dispatches(database)
    found = []
    for row in kernels:
        kernel, shapes = row.kernel, launches.get(row.kernel or "") or [Launches()]
        gpu = gpus.get((shapes[0].run, shapes[0].device), gpus[None, None])
        gpu = replace(gpu, architecture=gpu.architecture or architecture)
        compiled, file = compiled_for(database, kernel, gpu.architecture)
        costs = _costs_of(database, kernel, gpu.architecture) if row.cost else None
        found.append(
            [
                Inspection(
                    kernel,
                    row.label,
                    row.category,
                    shape,
                    gpu,
                    passes.get((kernel or "", shape.key), []),
                    halving,
                    shape.run in static_runs,
                    blank.get(kernel or "", 0),
                    compiled,
                    file,
                    costs,
                )
                for shape in shapes
            ]
        )
    return found


def _costs_of(database: Database, kernel: str | None, architecture: str | None) -> "Costs | None":
    # Few captures have costs by instruction, so the others do not load their analysis.
    from wavelens.analysis.kernel.costs import Costs
    from wavelens.analysis.kernel.listing import measured_listing

    listing = measured_listing(database, kernel)
    return Costs(listing, architecture) if listing else None


def compiled_for(
    database: Database, kernel: str | None, architecture: str | None
) -> tuple[CompiledKernel | None, str | None]:
    """The kernel among a capture's code objects, and its file. `kernel` may be spelled as any profiler does."""
    if not (builds := _builds(database, kernel, architecture)):
        return None, None
    (first, file), sizes = (
        builds[0],
        {each.dynamic_lds_bytes for each, _ in builds if each.architecture == builds[0][0].architecture},
    )
    # Triton's autotuner builds one name many times, and nothing says which build ran.
    return first if len(sizes) == 1 else replace(first, dynamic_lds_bytes=None), file


def targets_of(database: Database, kernel: str | None) -> list[str]:
    """The architectures that a capture's code objects have this kernel for."""
    return sorted({build.architecture for build, _ in _builds(database, kernel, None) if build.architecture})


def _builds(database: Database, kernel: str | None, architecture: str | None) -> list[tuple[CompiledKernel, str]]:
    if kernel is None or not database.has_rows("compiled_kernels"):
        return []
    wanted = KernelName.parse(kernel)
    *plain, _, _ = (each.name for each in fields(CompiledKernel))
    rows = database.tuples(
        f"""SELECT kernel, file, arguments, instruction_mix, {", ".join(plain)} FROM compiled_kernels
            WHERE (kernel = $1 OR contains(symbol, $2))
            AND coalesce(architecture = $3 OR architecture LIKE '%generic', true)
            ORDER BY architecture LIKE '%generic', image IS NULL, id""",
        [kernel, wanted.base, architecture],
    )
    # Every Vulkan shader has the same symbol, so there the file itself says whose it is.
    if not (own := [row for row in rows if row[0] == kernel]):
        own = [row for row in rows if wanted.may_be(_parsed(row[4]))]
        # A profiler that drops template arguments leaves it open which instance ran.
        if len({_parsed(row[4]).recorded for row in own}) > 1:
            return []
    return [
        (
            replace(
                CompiledKernel(*facts), arguments=json.loads(arguments or "[]"), instruction_mix=json.loads(mix or "{}")
            ),
            file,
        )
        for _, file, arguments, mix, *facts in own
    ]
