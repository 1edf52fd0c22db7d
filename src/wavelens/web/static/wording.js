// The server's messages name tools, commands and options. The page puts its own controls in their places.
// Only those public names are looked up, so a message may be worded in any way around them.

/** @type {Record<string, string>} */
const CONTROLS = {
  "--gpu": "the GPU model under Scope",
  "--graph-capture": "the graph capture under Scope",
  "--start": "a drag across the rest on the timeline",
  "--per": "the list beside Compare",
  "--own": "Mark as yours",
  "--source": "Show source",
  "--type": "the list at the top",
  "--ignore": "wavelens stacks --ignore",
  "--unprofiled-step-ms": "`wavelens report --unprofiled-step-ms`",
  codeObject: "`wavelens kernel --code-object`",
  timeoutSeconds: "a download of its result",
  "`architecture`": "`wavelens kernel --architecture`",
  "`configure`": "`wavelens gpu configure`",
  "`force`": "“Destroy anyway”",
  "`workspace`": "the sidebar",
  "`wavelens report`": "the overview",
  "`wavelens kernel`": "the kernel's page",
  kernel_inspect: "the kernel's page",
  capture_analyze: "a definition in Counters (`Ratio := A / B`)",
  capture_diagnose: "the overview",
  capture_export: "`wavelens export`",
  capture_memory: "Show the whole capture",
  capture_open: "Open",
  capture_query: "Records",
  capture_sql: "SQL",
  profile_run: "`wavelens profile`",
  profile_start: "Start",
  profile_status: "the status",
  profile_stop: "Stop and collect",
  profile_trigger: "Record a window",
  project_open: "Open",
  source_map: "the source folder",
  stacks_analyze: "Show the whole capture",
  tuning_status: "the status",
};
// One control stands for a name with its argument, its other spelling or its twin: a's `b`, a (`b`), --a or --b.
const REST = /(?:'s (?:`\w+`|\w+)| \((?:`[^`]+`|[\w-]+)\)| or --[\w-]+)?/.source;

/** Returns a function that replaces names, but not within a path or other code. @param {Record<string, string>} controls */
export function rewording(controls) {
  const pattern = new RegExp(`(?<![\\w/.-])(${Object.keys(controls).join("|")})${REST}(?![\\w/-]|\\.\\w)|\`.*?\``, "g");
  return (/** @type {string} */ text) =>
    text.replace(pattern, (whole, name, at) => {
      const own = name ? controls[name] : whole;
      return at === 0 || text.slice(at - 2, at) === ". " ? own.charAt(0).toUpperCase() + own.slice(1) : own;
    });
}

export const inPageWords = rewording(CONTROLS);
