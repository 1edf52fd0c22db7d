"""The labels, units and sentences of Nsight Compute's CSV pages, as its section files and rules define them."""

import re

_OF_PEAK = ".avg.pct_of_peak_sustained_"
# By label and base unit, since "Memory Throughput" labels both a share and a rate.
_LABELLED = {
    "duration": "gpu__time_duration.sum",
    "elapsed cycles": "gpc__cycles_elapsed.max",
    "sm active cycles": "sm__cycles_active.avg",
    "sm frequency": "gpc__cycles_elapsed.avg.per_second",
    "dram frequency": "dram__cycles_elapsed.avg.per_second",
    "compute (sm) throughput": f"sm__throughput{_OF_PEAK}elapsed",
    "dram throughput": f"gpu__dram_throughput{_OF_PEAK}elapsed",
    "l1/tex cache throughput": f"l1tex__throughput{_OF_PEAK}active",
    "l2 cache throughput": f"lts__throughput{_OF_PEAK}elapsed",
    "memory throughput": "dram__bytes.sum.per_second",
    "l1/tex hit rate": "l1tex__t_sector_hit_rate.pct",
    "l2 hit rate": "lts__t_sector_hit_rate.pct",
    "executed ipc active": "sm__inst_executed.avg.per_cycle_active",
    "executed instructions": "smsp__inst_executed.sum",
    "avg. executed instructions per scheduler": "smsp__inst_executed.avg",
    "issue slots busy": f"sm__inst_issued{_OF_PEAK}active",
    "mem pipes busy": f"sm__memory_throughput{_OF_PEAK}elapsed",
    "avg. active threads per warp": "smsp__thread_inst_executed_per_inst_executed.ratio",
    "achieved occupancy": f"sm__warps_active{_OF_PEAK}active",
    "achieved active warps per sm": "sm__warps_active.avg.per_cycle_active",
    "registers per thread": "launch__registers_per_thread",
    "static shared memory per block": "launch__shared_mem_per_block_static",
    "dynamic shared memory per block": "launch__shared_mem_per_block_dynamic",
    "# sms": "launch__sm_count",
}
# The source page's names for a warp's states, where they differ from the metrics'.
SHORT_STATES = {
    "dispatch": "dispatch_stall",
    "imc": "imc_miss",
    "lg": "lg_throttle",
    "long_sb": "long_scoreboard",
    "math": "math_pipe_throttle",
    "mio": "mio_throttle",
    "no_inst": "no_instructions",
    "short_sb": "short_scoreboard",
    "sleep": "sleeping",
    "tex": "tex_throttle",
}
# The details page gives these figures only inside the text of its advice.
_IN_ADVICE = {
    r"^FP64 is the highest-utilized pipeline \(([\d.]+)%": (f"sm__pipe_fp64_cycles_active{_OF_PEAK}active",),
    r"^Tensor[^.]{0,20} is the highest-utilized pipeline \(([\d.]+)%": (
        f"sm__pipe_tensor_cycles_active{_OF_PEAK}active",
    ),
    r"(\d+) excessive sectors \(\d+% of the total (\d+) sectors": (
        "derived__memory_l2_theoretical_sectors_global_excessive",
        "memory_l2_theoretical_sectors_global",
    ),
    r"(\d+) excessive wavefronts \(\d+% of the total (\d+) wavefronts": (
        "derived__memory_l1_wavefronts_shared_excessive",
        "memory_l1_wavefronts_shared",
    ),
}
_PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_SECONDS = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1}
_SCALED, _TIME = re.compile(r"([kmgtp])(?:byte|hz)s?"), re.compile(r"([num]?)s(?:econd)?")
# These are whole numbers until a unit scales them.
_COUNT = re.compile(r".*\.(sum|min|max)|launch__(grid|block|thread|shared|registers)_\w+|device__attribute_\w+")


def metric_labelled(label: str, unit: str) -> str:
    """Return the name of the metric that the details page shows under a label, or the label if it is not known."""
    words = " ".join(label.lower().split())
    if (words, unit) == ("memory throughput", "%"):
        return f"gpu__compute_memory_throughput{_OF_PEAK}elapsed"
    return _LABELLED.get(words, label)


def is_count(name: str, unit: str) -> bool:
    return bool(_COUNT.fullmatch(name)) and in_base_units(1, unit) == 1


def metrics_in_advice(advice: str) -> dict[str, float]:
    found = ((names, re.search(pattern, advice[:2000])) for pattern, names in _IN_ADVICE.items())
    texts = (pair for names, match in found if match for pair in zip(names, match.groups(), strict=True))
    return {name: float(text) for name, text in texts if text.replace(".", "", 1).isdecimal()}


def in_base_units(value: float | None, unit: str) -> float | None:
    """Return a value in the units of a report: a time in nanoseconds, a rate per second, and a size in bytes."""
    if value is None:
        return None
    amount, _, per = unit.lower().partition("/")
    if scaled := _SCALED.fullmatch(amount):
        value *= _PREFIXES[scaled[1]]
    elif time := _TIME.fullmatch(amount):
        value *= _SECONDS[time[1]] / _SECONDS["n"]
    return value / _SECONDS[time[1]] if (time := _TIME.fullmatch(per)) else value
