import { address, go } from "../address.js";
import { checkbox, choice, editForm, field, input, kept, pathInput, textOf } from "../controls.js";
import { h, put } from "../dom.js";
import { counted, duration } from "../format.js";
import { badge, card, columns, heading, link, notes, pairs, prose } from "../parts.js";
import { call, change, onState, pathOf, state } from "../server.js";
import { column, table } from "../table.js";
import { inPageWords, rewording } from "../wording.js";

const STREAMS = {
  kernel: "Kernels",
  hip: "HIP",
  marker: "Markers",
  memoryCopy: "Copies",
  memoryAllocation: "Allocations",
  scratchMemory: "Scratch",
  hsa: "HSA",
  rccl: "RCCL",
  runtime: "Runtime",
  sys: "System",
};
const THREAD_TRACE = {
  targetCu: "Target CU",
  simdSelect: "SIMD select",
  bufferSize: "Buffer size",
  shaderEngineMask: "Shader engine mask",
};
const FILTERS = {
  kernelIncludeRegex: "Include kernels",
  kernelExcludeRegex: "Exclude kernels",
  kernelIterationRange: "Iteration range",
};
/** The tools' words, and this panel's for the same things. @type {Record<string, string>} */
const OWN_WORDS = {
  ...THREAD_TRACE,
  ...FILTERS,
  "`workspace`": "the profiles folder",
  "end:true": "End the window",
  "triggered:true": "Record a window",
  windowMs: "Duration",
  argv: "Program and arguments",
  cwd: "Working folder",
  env: "Environment",
  att: "Thread trace",
};
/** @type {import("../table.js").Column[]} */
const WINDOW_COLUMNS = [
  column("window"),
  { title: "Duration", kind: "name", cell: (row) => (row.windowMs ? duration(1e6 * row.windowMs) : "Ended by hand") },
  column("attachAttempts"),
];
const inOwnWords = rewording(OWN_WORDS);

/** @param {string} message */
const reworded = (message) => inPageWords(inOwnWords(message));

/** Words as a shell would split them, though no shell runs. @param {string} text */
function splitWords(text) {
  const word = /(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\])+/gs;
  if (text.replace(word, "").trim()) throw new Error("A quotation mark is not closed.");
  return (text.match(word) ?? []).map((each) =>
    each.replace(
      /"((?:\\.|[^"\\])*)"|'([^']*)'|\\(.)/gs,
      (_, double, single, escaped) => double?.replace(/\\(["\\])/g, "$1") ?? single ?? escaped,
    ),
  );
}

/** @param {FormData} values @param {string} name */
function integer(values, name) {
  const text = textOf(values, name);
  if (text && !Number.isSafeInteger(Number(text)))
    throw new Error(`${name} must be a whole number below 2^53, such as 4 or 0xF.`);
  return text && Number(text);
}

/** @param {Page} page */
export function render(page) {
  const [body, outcome] = [h("div", "stack"), h("div", "stack")];
  /** @type {string | null | undefined} */
  let shown = null;
  onState(() => {
    if (shown === state.liveProfile?.id) return;
    shown = state.liveProfile?.id;
    if (shown) put(outcome);
    put(body, shown ? running(page, state.liveProfile, outcome) : startCard(page));
  }, page.signal);
  return [
    heading("Live profiling", "Start a long-lived program, record the windows that matter, then collect them."),
    outcome,
    body,
  ];
}

/** @param {Page} page */
function startCard(page) {
  const tracer = choice(
    "Tracer",
    [
      ["rocprofv3", "rocprofv3, for HIP"],
      ["radv", "RADV, for Vulkan"],
    ],
    "rocprofv3",
  );
  const start = async (/** @type {FormData} */ values) => {
    const variables = splitWords(textOf(values, "env") ?? "").map((each) => /^(.*?)=(.*)$/s.exec(each)?.slice(1));
    if (variables.includes(undefined)) throw new Error("Write each variable of the environment as NAME=value.");
    const given = Object.fromEntries(["cwd", "profiler", "host"].map((name) => [name, textOf(values, name)]));
    const env = Object.fromEntries(/** @type {string[][]} */ (variables));
    await change("profile_start", {
      ...given,
      env,
      tracer: tracer.value,
      argv: splitWords(textOf(values, "argv") ?? ""),
    });
  };
  return h(
    "div",
    "narrow",
    card(
      "The program",
      kept(
        editForm(
          page,
          start,
          [
            field(
              OWN_WORDS.argv,
              input("argv", { className: "mono", required: true, placeholder: "./llama-server -m model.gguf" }),
              "Quote as in a shell. Nothing is expanded.",
            ),
            field(OWN_WORDS.cwd, pathInput("cwd", { required: true, placeholder: "/home/me/project" })),
            field(OWN_WORDS.env, input("env", { className: "mono", placeholder: "NAME=value …" })),
            h(
              "div",
              "fields",
              field("Tracer", tracer),
              field("Host", input("host", { placeholder: "This machine" }), "An SSH host, docker:NAME or rented"),
              field("Profiler", input("profiler", { placeholder: "rocprofv3" }), "Its path, if it is not found"),
            ),
            h("div", "row", h("button", "primary", "Start")),
          ],
          reworded,
        ),
        "wavelens-live-program",
      ),
    ),
  );
}

/** @param {Page} page @param {Json} profile @param {HTMLElement} outcome */
function running(page, { id, directory, triggerFile }, outcome) {
  const [status, recorded] = [h("div", { className: "stack", role: "status" }), h("div")];
  const end = h("button", { value: "end", hidden: true, formNoValidate: true }, OWN_WORDS["end:true"]);
  const errors = h("div", "stack");
  let [isAsking, isStopping, known] = [false, false, ""];
  onState(async () => {
    if (isAsking || state.liveProfile?.id !== id) return;
    isAsking = true;
    const now = await call("live_state", { id }, page.signal).catch(() => undefined);
    isAsking = false;
    // Stopping ends the program with a signal, which is no failure of its own.
    if (!now || isStopping || known === JSON.stringify(now)) return;
    known = JSON.stringify(now);
    end.hidden = !now.windowTriggered;
    const activity = now.windowRunning
      ? badge("recording", "critical")
      : now.triggerPending && badge("waiting for a submit", "warning");
    put(
      status,
      h(
        "div",
        "row",
        now.running ? badge("running", "good") : badge(`exited with ${now.exitCode}`, "warning"),
        activity,
        counted(now.triggerCount, "window"),
      ),
      pairs([
        ["Files", h("code", {}, directory)],
        ["Output", h("code", {}, now.stdout)],
        ["Errors", h("code", {}, now.stderr)],
      ]),
      notes(now.warnings?.map(reworded)),
    );
    put(recorded, now.windows?.length > 0 && table(WINDOW_COLUMNS, now.windows));
    const said = now.errors ? "Its last output:" : "It wrote nothing.";
    const death = now.exitCode && [
      notes([`The program failed with status ${now.exitCode}. ${said}`], "critical"),
      now.errors && h("pre", "cause", now.errors),
    ];
    put(errors, death || null);
  }, page.signal);
  const trigger = async (/** @type {FormData} */ values, /** @type {string} */ action) => {
    const reply = await change("profile_trigger", {
      id,
      ...(triggerFile ? {} : action === "end" ? { end: true } : collection(values)),
    });
    return notes(reply.warnings.map(reworded));
  };
  const stop = async () => {
    isStopping = true;
    const stopped = await change("profile_stop", { id }).finally(() => (isStopping = false));
    const { captureId, captureIds = [captureId], warnings, files, directory } = stopped;
    const paths = captureIds.filter(Boolean).map(pathOf);
    if (paths.length === 1 && !warnings.length && !errors.hasChildNodes())
      return go(address("overview", { capture: paths[0] }));
    put(
      outcome,
      card(
        "Collected",
        h("p", {}, prose(`${counted(files.length, "file")} in \`${directory}\``)),
        errors,
        notes(warnings.map(reworded)),
        h(
          "div",
          "row",
          paths.map((/** @type {string} */ capture) =>
            link(`Open ${capture.split("/").pop()}`, address("overview", { capture }), "button"),
          ),
        ),
      ),
    );
  };
  const options = triggerFile ? h("p", "soft", "RADV records the next submit or frame.") : windowFields();
  return columns(
    card(
      "A window",
      kept(
        editForm(page, trigger, [options, h("div", "row", h("button", "primary", "Record a window"), end)], reworded),
        "wavelens-live-window",
      ),
    ),
    card(
      "The program",
      status,
      errors,
      recorded,
      editForm(page, stop, h("div", "row", h("button", {}, "Stop and collect")), reworded),
    ),
  );
}

function windowFields() {
  const length = input("windowMs", { value: "5000", inputMode: "numeric" });
  const mode = choice(
    "Mode",
    [
      ["timed", "For a set time"],
      ["triggered", "Until I end it"],
    ],
    "timed",
    (value) => (length.disabled = value !== "timed"),
  );
  mode.name = "mode";
  const texts = (/** @type {Record<string, string>} */ labels) =>
    Object.entries(labels).map(([name, label]) => field(label, input(name, { className: "mono" })));
  const traceOptions = h("div", { className: "fields", hidden: true }, texts(THREAD_TRACE));
  return [
    h("div", "fields", field("Mode", mode), field(OWN_WORDS.windowMs, length, "In ms, from 1 to 600,000")),
    h(
      "fieldset",
      {},
      h("legend", {}, "Streams"),
      h(
        "div",
        "row",
        Object.entries(STREAMS).map(([value, label]) =>
          checkbox(label, { name: "traces", value, checked: value === "kernel" }),
        ),
      ),
    ),
    field("Counters", input("counters", { className: "mono", placeholder: "SQ_WAVES SQ_INSTS_VALU" })),
    checkbox(OWN_WORDS.att, { name: "att", onchange: () => (traceOptions.hidden = !traceOptions.hidden) }),
    traceOptions,
    h("div", "fields", texts(FILTERS)),
    notes(
      [
        "Kernels are matched by regular expression, and iterations are written as 64 or 1-4,9. All windows of a program must collect the same things.",
      ],
      "info",
    ),
  ];
}

/** @param {FormData} values */
function collection(values) {
  const traces = values.getAll("traces");
  return {
    ...(values.get("mode") === "triggered" ? { triggered: true } : { windowMs: integer(values, "windowMs") }),
    ...Object.fromEntries(Object.keys(FILTERS).map((name) => [name, textOf(values, name)])),
    traces: traces.length ? traces : undefined,
    counters: textOf(values, "counters")
      ?.split(/[\s,]+/)
      .filter(Boolean),
    att: values.has("att")
      ? Object.fromEntries(Object.keys(THREAD_TRACE).map((name) => [name, integer(values, name)]))
      : undefined,
  };
}
