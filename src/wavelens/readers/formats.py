"""Every format that is read, and those that are refused by name.

A new format needs a record in `FORMATS` and a module that defines `recognize(file, format) -> Recognized | None`.
This file imports no reader: each is loaded once a file shows its signs.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    """How a file combines with the others in its folder."""

    # What one process did. Such files are grouped into runs, and workers can read them apart.
    RECORDS = auto()
    # A run of its own beside the capture, as a thread trace is, since its clock is its own.
    ATTACHED = auto()
    # Facts about kernels and not about a run. They join whichever capture they lie in.
    CODE = auto()
    # A CPU or memory profile, which is passed over where the folder holds any other role.
    STACKS = auto()
    # A whole capture in one file.
    PORTABLE = auto()


@dataclass(frozen=True)
class Format:
    # Stored in `runs.format_id`, so it never changes. Code tests this, and never the label.
    id: str
    label: str
    # What writes it, as messages and help texts list it.
    source: str
    # The module under `readers` that recognises and reads it.
    reader: str
    # The reader is asked about a file whose first bytes match `signs`, or whose whole name matches `names`.
    signs: bytes = rb"(?!)"
    role: Role = Role.RECORDS
    names: str = "(?!)"
    # One process can write a file for each cycle of one profile.
    has_cycles: bool = False


def _json(sign: bytes) -> bytes:
    # A greedy search skips to each place where the sign's first character is, and a lazy one tries every place.
    return rb"\s*[{\[].*(?:%b)" % sign


def _csv(heading: bytes) -> bytes:
    return rb"(?![{\[])(?i:[^\0]*?(?:%b))" % heading


_V3, _LEGACY, _AMD, _STACKS = "rocprofv3", "rocprof v1 and v2", "AMD's compilers", Role.STACKS
_TRACES, _SQLITE, _ELF = "thread_trace.traces", rb"SQLite format 3\0", rb"\x7fELF|__CLANG_OFFLOAD_BUNDLE__|CCOB"
_SNAPSHOT, _PICKLE, _PICKLE_NAMES = "torch_snapshot.reader", rb"\x80[\x02-\x05]", r"(?i).*\.(pickle|pkl)"
_NSYS, _NCU = "Nsight Systems", "Nsight Compute"
_CSV, _HEADINGS = "rocprof_csv.reader", _csv(rb"kernel.?name|timestamp|beginns|agent.type|gpu.arch")
# Other tracers use Kineto's categories too, so it is known by its header, or by the arguments that it has always
# written: the id of a host event, a GPU event's stream beside its launch, and the label of a process.
_KINETO = _json(
    rb'"(deviceProperties"\s*:\s*\[|distributedInfo"\s*:\s*\{|baseTimeNanoseconds"\s*:)'
    rb'|"([Ee]xternal id|Python id|Ev Idx)"\s*:|"labels"\s*:\s*"(CPU|GPU \d+)"'
    rb'|"(stream|cb?id)"\s*:[^{}]{0,999}"correlation"\s*:|"correlation"\s*:[^{}]{0,999}"stream"\s*:'
    # A trace with no event to judge by is reported as empty.
    rb'|"traceEvents"\s*:(?!.*"ph")'
)
# Anyone may name a row GPU0. Only rpd names threads so, or describes each operation.
_RPD = rb'\s*\[(.*"name"\s*:\s*"Hip \d+"|(?=.*"args"\s*:\s*\{\s*"desc").*"name"\s*:\s*"GPU\d+")'
_JAX = _json(rb'"args"\s*:\s*\{\s*"name"\s*:\s*"[^"]{0,200}/(device:[GT]PU:\d|host:CPU)')
# Other Perfetto traces lack rocprofv3's categories, or its annotation of each record's length.
_PFTRACE = rb"\n(?=.*?delta_ns).*?(\x12|\xb2\x01).([a-z]+_api|kernel_dispatch|memory_copy)"
_SPEEDSCOPE = _json(
    rb'"\$schema"\s*:\s*"[^"]*speedscope|"shared"\s*:\s*\{\s*"frames"|"type"\s*:\s*"(sampled|evented)"'
    rb'|"profiles"\s*:\s*\[\s*\{\s*"(endValue|startValue|samples|events)"'
)
_COROOT = _json(rb'"flamegraph"\s*:|"wavelensCoroot"\s*:|"context"\s*:\s*\{\s*"status"\s*:\s*\{')
_GO_TEXT = rb"\s*(\S+ profile: total|--- (mutex|contention):|heap profile:.*[\r\n]#\s+0x)"
_GOROUTINES = rb"([^\0]*?[\r\n])?goroutine \d+ [^\[\n]*\[[^\n]*\]:\s"

# A file belongs to the first format that claims it, so those with weak signs come last.
# Where the files of one run differ in format, the earliest of those with kernels names the run.
FORMATS = (
    Format("ui-json", "rocprofv3 UI JSON", _V3, _TRACES, role=Role.ATTACHED, names=r"filenames\.json"),
    Format("att-stats", "rocprofv3 thread-trace stats", _V3, _TRACES, _csv(b"hitcount"), Role.ATTACHED),
    Format("att", "rocprofv3 raw ATT", _V3, _TRACES, role=Role.ATTACHED, names=r".*\.(rocprof-)?att"),
    Format("rgp", "RADV RGP", "RADV", "rgp.reader", role=Role.ATTACHED, names=r"(?i).*\.rgp"),
    Format("loom", "Loom compile report", _AMD, "compiled", _json(b"loom"), Role.CODE, r"(?i).*-report\.json"),
    Format("code-object", "code object", _AMD, "compiled", _ELF, Role.CODE),
    Format("portable", "portable capture", "wavelens", "portable.archive", rb"PK.{28}wavelens-capture", Role.PORTABLE),
    Format("studio", "rocprof studio capture", "rocprof studio", "portable.studio", b"RPCAP", Role.PORTABLE),
    Format("rocpd", "rocpd", _V3, "rocpd.reader", _SQLITE),
    Format("rpd", "rpd", "rpd", "rpd", _SQLITE),
    Format("rocprof-v1-db", "rocprof v1 SQLite", _LEGACY, "rocprof_v1_db", _SQLITE),
    Format("nsys-sqlite", "Nsight Systems SQLite", _NSYS, "nsys.reader", _SQLITE),
    Format("nsys-rep", "Nsight Systems report", _NSYS, "nsys.reader", b"NVIDIA Tegra Prof", names=r".*\.nsys-rep"),
    Format("rocprofv3-json", "rocprofv3 JSON", _V3, "rocprofv3_json.reader", _json(rb'"rocprofiler-sdk-tool"\s*:')),
    Format("rocprof-v1-json", "rocprof v1 JSON", _LEGACY, "roctracer_json", _json(rb'"(BeginNs|CPU H(IP|SA) API)"')),
    Format("rpd-json", "rpd JSON", "rpd", "roctracer_json", _RPD),
    Format("pftrace", "rocprofv3 Perfetto", _V3, "pftrace.reader", _PFTRACE),
    Format("jax", "JAX trace", "JAX", "jax.reader", _JAX),
    Format("kineto", "Kineto JSON", "PyTorch", "kineto.reader", _KINETO, has_cycles=True),
    Format("torch-snapshot", "PyTorch memory snapshot", "PyTorch", _SNAPSHOT, _PICKLE, Role.ATTACHED, _PICKLE_NAMES),
    Format("ncu-rep", "Nsight Compute report", _NCU, "ncu.report", rb"NVR\0", names=r"(?i).*\.ncu-repz?"),
    Format("ncu-csv", "Nsight Compute CSV", _NCU, "ncu.pages", _csv(b"process id")),
    Format(
        "ncu-source",
        "Nsight Compute source CSV",
        _NCU,
        "ncu.pages",
        _csv(b"# samples|instructions executed"),
        Role.ATTACHED,
    ),
    Format("rocprofv3-csv", "rocprofv3 CSV", _V3, _CSV, _HEADINGS),
    Format("rocprof-v1-csv", "rocprof v1 CSV", _LEGACY, _CSV, _HEADINGS),
    Format("rocprof-v2-csv", "rocprof v2 CSV", _LEGACY, _CSV, _HEADINGS),
    Format("rocprofv3-counters", "rocprofv3 counter CSV", _V3, _CSV, _HEADINGS),
    Format("rocprof-compute", "rocprof-compute workload", "rocprof-compute", _CSV, _HEADINGS),
    Format("roofline", "rocprof-compute roofline", "rocprof-compute", "rocprof_csv.measured_roofs", _csv(b"hbmbw")),
    Format("pc-samples", "rocprofv3 PC sampling CSV", _V3, "pc_sampling.csv_file", _csv(b"sample.timestamp")),
    Format("speedscope", "speedscope", "speedscope", "stacks.speedscope", _SPEEDSCOPE, _STACKS),
    Format("coroot", "Coroot", "Coroot", "stacks.coroot", _COROOT, _STACKS),
    Format("v8", "V8 profile", "V8", "stacks.v8", _json(rb'"(callFrame|bailoutReason)"\s*:'), _STACKS),
    Format("perf-data", "perf.data", "perf", "stacks.perf", b"PERFILE2", _STACKS),
    Format("jfr", "Java Flight Recorder", "JFR", "stacks.jfr", rb"FLR\0", _STACKS),
    Format("cprofile", "cProfile", "cProfile", "stacks.cprofile", rb"[{\xfb][)\xa9]\x03", _STACKS),
    Format("go-text", "Go text profile", "pprof", "stacks.pprof_text", _GO_TEXT, _STACKS),
    Format("gperftools-heap", "gperftools heap", "pprof", "stacks.pprof_text", rb"\s*heap profile:", _STACKS),
    Format("goroutines", "goroutine dump", "pprof", "stacks.goroutine_dump", _GOROUTINES, _STACKS),
    Format("pprof", "pprof", "pprof", "stacks.pprof", rb".{0,4095}?[\0-\x08]", _STACKS),
    Format("perf-script", "perf script", "perf", "stacks.perf", rb"[^\0]*?\s[0-9a-f]+ [^\s\d]", _STACKS),
    Format("folded", "folded stacks", "folded stacks", "stacks.folded", rb"[^\0]*\Z", _STACKS),
)


def sources(*roles: Role) -> str:
    """List what writes the formats of these roles, for a sentence."""
    return ", ".join(dict.fromkeys(each.source for role in roles for each in FORMATS if each.role is role))


def id_for_label(label: str, default: str) -> str:
    """Find the format that a stored label names. Portable captures from before `format_id` have only labels."""
    fitting = [each for each in FORMATS if set(each.label.split()) <= set(label.split())]
    return max(fitting, key=lambda each: len(each.label)).id if fitting else default


GPU_SOURCES, STACK_SOURCES = sources(Role.RECORDS, Role.ATTACHED, Role.CODE), sources(Role.STACKS)
SUPPORTED = (
    f"wavelens reads the files of {GPU_SOURCES}; portable captures; and {STACK_SOURCES}; plain, compressed or archived."
)


@dataclass(frozen=True)
class Refusal:
    """Why a kind of file is not read, and how to get one that is. Its `signs` ignore letter case."""

    reason: str
    signs: bytes = rb"(?!)"
    names: str = "(?!)"


FOREIGN_CHROME_TRACE = (
    "is a Chrome trace from none of the profilers that are read. View it at ui.perfetto.dev, "
    "or record the program with `wavelens profile`."
)
_ARCHIVE = "is an archive. Open it by its own name, or unpack it."
_USE_V3 = "which is not read. Have rocprofv3 write --output-format csv, json or rocpd."
_RECORD_AGAIN = "which is not read. Run the program under `wavelens profile` to see its kernels."
_USE_RAW = "Record with `py-spy record --format raw`, or `--format speedscope`."
# These are tried before the formats, one of which could take them for its own.
LOOK_ALIKES = (
    Refusal(_ARCHIVE, rb".{257}ustar[\0 ]"),
    Refusal(
        f"is an ONNX Runtime profile, {_RECORD_AGAIN}",
        _json(
            rb'"(model_loading_\w+|session_initialization|SequentialExecutor::Execute|[A-Z]\w{1,20}ExecutionProvider)"'
        ),
    ),
    Refusal(f"is a trace from PaddlePaddle's profiler, {_RECORD_AGAIN}", _json(rb'"span_indx"\s*:')),
    Refusal(f"is a timeline from TensorFlow 1, {_RECORD_AGAIN}", _json(rb'"cat"\s*:\s*"Op".{0,999}?"op"\s*:')),
    Refusal(
        "is a PyTorch execution trace (Chakra), which has no times. Open what export_chrome_trace wrote in that run.",
        _json(rb"\[pytorch\|profiler\|execution_(trace|graph)\|") + rb'|\s*\{\s*"schema"\s*:.{0,400}"nodes"\s*:',
    ),
    Refusal(
        "is a table from `nsys stats`. Open the .nsys-rep, or the .sqlite that `nsys stats` left beside it.",
        rb"(?![{\[])([^\n]*\n){0,30}?[^\n]*"
        rb"((Total (Proj )?Time|TAvg) \(\w+\)|Total \(MB\)"
        rb"|Start ?\(\w+\).{1,3}(API Dur|(Projected )?Duration|End) ?\()",
    ),
    Refusal(
        "is the XSpace of JAX or TensorFlow, which is not read. Open the .trace.json.gz that JAX writes beside it.",
        rb"\n.{1,5}(\x08.{1,10})?\x12.{1,2}/(host|device):",
        r".*\.xplane\.pb",
    ),
    Refusal(
        "is a summary or a program for TensorBoard's profiler. Open the .trace.json.gz beside it.",
        names=r".*\.(hlo_proto|\w+_stats|input_pipeline|overview_page)\.pb",
    ),
    Refusal(f"is an OTF2 trace, {_USE_V3}", names=r".*\.otf2"),
    Refusal(
        f"is a flame graph drawn as SVG, py-spy's default. {_USE_RAW} For FlameGraph, open the folded stacks.",
        rb"\s*<(\?xml|svg|!doctype svg).{0,4000}flame ?graph",
    ),
    Refusal(f"is py-spy's Chrome trace, which is not read. {_USE_RAW}", _json(rb'"cat"\s*:\s*"py-spy"')),
)
# These explain a file that no format has claimed.
NEAR_MISSES = (
    Refusal("is empty.", rb"\s*$"),
    Refusal(
        "is a project, which names captures. Use project_open, of the files toolset.",
        rb'\s*\{\s*"(schemaVersion|active)"\s*:.*"entries"',
    ),
    Refusal("is a workbook. Save it as CSV.", rb"PK.*(\[Content_Types\]|mimetype)"),
    Refusal(_ARCHIVE, rb"PK\x03\x04"),
    Refusal(
        "is one table, as `wavelens export` writes it, and no capture. Open the files that it was made from.",
        rb"id,(kernel|kind|name),[^\n]*start_ns,end_ns,duration_ns",
    ),
    Refusal(f"is nvprof's printed output, {_RECORD_AGAIN}", rb"[^\0]*?==\d+== (NVPROF is profiling|Profiling result)"),
    Refusal(
        "is one of pprof's older formats. Run `pprof -proto -output new.pb.gz PROGRAM FILE`, and open that.",
        # Words of 64 or 32 bits: 0, then the header's length of 3.
        rb"\0{8}\x03\0{7}|\0{4}\x03\0{3}|--- (contentionz?|threadz|heapz)\b",
    ),
    Refusal("is an RGP capture. Give it a name that ends in .rgp.", b"B00P"),
    Refusal(f"is a Perfetto trace without rocprofv3's events, {_USE_V3}", names=r".*\.(pftrace|perfetto-trace|proto)"),
    Refusal("is an old Nsight Systems report. Run `nsys export --type sqlite` on it.", names=r".*\.qdrep"),
    Refusal(
        "is rocprofv3's .pftrace turned into JSON. Open the .pftrace itself.", _json(rb'"begin_ns".{0,400}"corr_id"')
    ),
    Refusal(FOREIGN_CHROME_TRACE, _json(rb'"(traceEvents|ph)"\s*:')),
    Refusal(
        "is PyTorch's memory timeline, which has no kernels. Open what export_chrome_trace wrote in that run.",
        rb"\s*\[\s*\[\s*-?\d+(\s*,\s*-?\d+){3}\s*\]",
    ),
    Refusal(
        "is a profiler's summary, not a trace. Open its folder or the kernel trace beside it.",
        rb"[^\n]*TotalDurationNs",
    ),
    Refusal("holds PC samples, but lacks their Instruction column.", rb"[^\n]*Sample_Timestamp"),
    Refusal(
        "lacks a column: a kernel trace needs Kernel_Name, Start_Timestamp and End_Timestamp, "
        "and a counter file Kernel_Name, Counter_Name and Counter_Value.",
        rb"[^\n{]*(Kernel_?Name|Start_Timestamp|Counter_Name)",
    ),
)
