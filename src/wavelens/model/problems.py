"""Bad input as data: each kind of fault has a name and says what was done about it."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from wavelens.runtime.text import counted, sendable

# Why a file was not read. A `repeat` has another's records in the same form, and a `derived` file in another form.
PassedOver = Literal["repeat", "derived", "outdated", "unrelated", "unreadable"]


class Fault(Enum):
    """Values are message templates: `{records}` is the count with its noun. The gravest come first."""

    SYNTHETIC = "synthetic sample made by wavelens; nothing in it was measured"
    TRUNCATED = "the file is cut off (truncated); the records before the cut were kept"
    DAMAGED_DATABASE = "the database is damaged or truncated; the rows that could be read were kept"
    EVENTS_LOST = "lacks some of what was recorded"
    CHANGED = "the input changed while it was read, so it may be incomplete"
    UNREADABLE_FILE = "could not be read and was left out"
    PASSED_OVER = "was not read"
    RANKS_APART = "was recorded at another time than other ranks: its clock is off, or it is of another run"
    UNDECODED = "its waves were not decoded"
    UNLISTED_DISPATCHES = "its dispatches could not be listed"
    DATA_LOST = "the trace buffer overflowed and data was lost. Record again with a larger --att-buffer-size"
    UNSTITCHED = (
        "some executed instructions could not be matched to code, so their cost is missing. "
        "Keep the run's *_code_object_id_*.out files beside the trace"
    )
    OUTSIDE_FOLDER = "names a file outside its folder, which was not read"
    MISSING_MEMBER = "lacks a file that belongs to it"
    DAMAGED_MEMBER = "has a damaged or truncated file, which was left out"
    MISSING_RANKS = "the capture lacks part of its job, possibly the slowest"
    NO_RECORDS = "holds no records"
    ROUNDED_TIME = (
        "{records} with timestamps rounded, as a spreadsheet does; counted, but the durations are lost. "
        "Use the profiler's own file"
    )
    NO_TIMES = "has no timestamps, so its dispatches are counted but not timed"
    NO_START_TIMES = "Nsight Compute times each launch apart, so they are laid end to end here and show no idle time"
    OPAQUE_GRAPHS = (
        "{records} of CUDA graphs traced whole, each counted as one kernel. "
        "To see their kernels, record with `nsys profile --cuda-graph-trace=node`"
    )
    UNKNOWN_EVENTS = "{records} of kinds that wavelens does not read, left out"
    UNLABELLED_RANKS = "merges several processes without ranks, so kernels may be mixed up. Open their own files"
    OVERLONG_KERNEL = "{records} of GPU work that outlasts later work on its in-order stream; counted, but not timed"
    BEFORE_LAUNCH = "{records} of GPU work that starts long before its own launch; counted, but not timed"
    CLOCK_OFFSET = "{records} of kernels that start before their launch, since the GPU's clock is off; kept"
    MALFORMED = "{records} malformed and left out"
    SHORT_ROW = "{records} shorter than the header and left out"
    MISSING_VALUE = "{records} left out for a missing or unreadable name or time"
    ENDS_BEFORE_START = "{records} left out for an end before the start"
    UNCLOSED_RANGE = "{records} left out for a range that was never closed"
    MISNESTED_FRAME = "{records} with a frame closed out of order or never; it ends with its caller or the profile"
    UNPAIRED_WAVE = "{records} of a wave's start or end without the other, left out"
    UNRESOLVED_SAMPLES = "{records} of PC sampling with no instruction, as in a runtime's own code; not in the costs"
    OTHER_SAMPLING_METHOD = "{records} of the other PC sampling method are not in the costs; samplingMethod chooses"
    OUTSIDE_TRACE = "{records} of counters from before or after the thread trace, left out"
    UNALIGNED_ENGINES = "has too few realtime readings to line up its shader engines, so each keeps its own clock"
    SHORT_ROW_KEPT = "{records} shorter than the header; name and times kept, later columns empty"
    AMBIGUOUS_NUMBER = "{records} with a number such as 1.234 or 1,234, whose mark was taken as a decimal one"
    BAD_VALUE = "{records} with an unreadable number, which was left empty"
    BAD_BYTES = "{records} with bytes that are not UTF-8, which were replaced"
    UNESCAPED_TEXT = "{records} with unescaped quotes or separators in a name, repaired"
    QUEUE_OVERLAP = (
        "{records} with an overlap on one queue (a kernel starts before the last one ends); "
        "kept, and counted once in busy time"
    )


@dataclass
class Problem:
    fault: Fault
    file: str | None
    count: int = 1
    location: str | None = None

    def __post_init__(self) -> None:
        self.file, self.location = (text and sendable(text) for text in (self.file, self.location))

    @property
    def message(self) -> str:
        text = self.fault.value.format(records=counted(self.count, "record"))
        if self.location:
            is_first = self.count > 1 and self.fault is not Fault.UNKNOWN_EVENTS
            text += f" ({'first at ' if is_first else ''}{self.location})"
        return f"{self.file}: {text}." if self.file else f"{text}."
