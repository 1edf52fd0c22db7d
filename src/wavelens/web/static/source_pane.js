// Source text with the cost of each line, from the capture's own copy or from a local tree.

import { amended, go } from "./address.js";
import { askForm, button, choice, pathInput, textOf } from "./controls.js";
import { failure, h, load } from "./dom.js";
import { baseName, share } from "./format.js";
import { notes, prose } from "./parts.js";
import { call } from "./server.js";
import { column, table } from "./table.js";

const PAGE_LINES = 200;
const MOST_LINES = 20_000;

/** @param {string | null} place As file:line. @returns {[string, number] | []} */
function fileAndLine(place) {
  const [, file, line] = /^(.+?):(\d+)(:\d+)?$/.exec(place ?? "") ?? [];
  return file ? [file, Number(line)] : [];
}

/**
 * A cost, over a bar that is full for the largest.
 * @param {number} percent
 * @param {number} largest
 */
export const heat = (percent, largest) =>
  h(
    "span",
    { className: "heat", style: { "--size": `${(100 * percent) / (largest || 1)}%` } },
    percent >= 0.05 ? share(percent) : "",
  );

/** @param {Page} page @param {string} file @param {AbortSignal} signal */
async function localCopy(page, file, signal) {
  // The folder stands for the deepest part of the recorded path under which the file is found.
  const parts = file.split("/");
  const prefixes = parts.map((_, depth) => parts.slice(0, depth).join("/") || (depth ? "/" : ".")).reverse();
  for (const prefix of file.startsWith("/") ? prefixes.slice(0, -1) : prefixes) {
    const { files } = await page.ask("source_map", { prefix, directory: page.params.sources }, signal);
    if (Object.hasOwn(files, file)) return files[file];
  }
}

/** @param {Page} page @param {string} file @param {AbortSignal} signal @returns {Promise<string[] | undefined>} */
async function linesOf(page, file, signal) {
  const local = page.params.sources && (await localCopy(page, file, signal));
  if (local && !local.reference) return local.text.split(/\r?\n/).slice(0, MOST_LINES);
  if (!local && !(await page.ask("capture_query", { dataset: "sources" }, signal)).paths.includes(file))
    return undefined;
  const read = (/** @type {number} */ startLine) =>
    local
      ? call("source_read", { path: local.reference.path, startLine }, signal)
      : page.ask("source_read", { path: file, startLine }, signal);
  const lines = [];
  for (let total = 1; lines.length < Math.min(total, MOST_LINES);) {
    const reply = await read(lines.length + 1);
    lines.push(...reply.lines);
    total = reply.lines.length < PAGE_LINES ? 0 : reply.totalLines;
  }
  return lines;
}

/**
 * @param {Page} page
 * @param {Json} listing The reply of `code_listing`.
 * @param {(place: string) => void} onLine
 */
export function sourcePane(page, { instructions, lines: costs }, onLine) {
  const places = new Set([...costs, ...instructions].map((row) => row.sourceLine));
  const files = [...new Set([...places].flatMap((place) => fileAndLine(place)[0] ?? []))];
  const body = h("div", "listing");
  let [shownFile, shownPlace] = ["", ""];
  const picker = choice(
    "Source file",
    files.map((file) => [file, baseName(file)]),
    files[0],
    showFile,
  );

  function mark() {
    for (const row of body.querySelectorAll("[data-place]")) {
      row.classList.toggle("chosen", row.getAttribute("data-place") === shownPlace);
    }
    body.querySelector(".chosen")?.scrollIntoView({ block: "center" });
  }

  /** @param {string} file */
  function showFile(file) {
    picker.value = picker.title = shownFile = file;
    load(body, page.signal, async (signal) => {
      try {
        const lines = await linesOf(page, file, signal);
        requestAnimationFrame(mark);
        return lines ? sourceText(file, lines) : costlyLines(file);
      } catch (error) {
        return costlyLines(file, error);
      }
    });
  }

  /** @param {string} file @param {string[]} lines */
  function sourceText(file, lines) {
    const percents = new Map(costs.map((/** @type {Json} */ row) => [row.sourceLine, row.blamedPercent]));
    return lines.map((text, place) => {
      const here = `${file}:${place + 1}`;
      const props = places.has(here) ? { type: "button", "data-place": here, onclick: () => onLine(here) } : {};
      return h(
        places.has(here) ? "button" : "div",
        { className: "line", ...props },
        heat(percents.get(here) ?? 0, costs[0]?.blamedPercent),
        h("span", "number", place + 1),
        h("span", {}, text),
      );
    });
  }

  /** @param {string} file @param {unknown} [error] Why the folder was of no use. */
  function costlyLines(file, error = undefined) {
    const locate = askForm(
      (values) => go(amended({ sources: textOf(values, "sources") })),
      h(
        "div",
        "row",
        pathInput("sources", {
          value: page.params.sources,
          placeholder: "Your source folder",
          ariaLabel: "Source folder",
          required: true,
        }),
        h("button", {}, "Find it"),
      ),
    );
    const line = (/** @type {Json} */ { sourceLine }) =>
      button(baseName(sourceLine), () => onLine(sourceLine), { className: "quiet mono", "data-place": sourceLine });
    return h(
      "div",
      "stack unlocated",
      error
        ? failure(error)
        : notes(
            [page.params.sources ? `${baseName(file)} is not in that folder.` : `The capture has no copy of ${file}.`],
            "info",
          ),
      locate,
      costs.length > 0 &&
        table(
          [
            { title: "Line", kind: "name", cell: line },
            column("percent", "Its own"),
            {
              key: "blamedPercent",
              title: "With waits for it",
              cell: (row) => heat(row.blamedPercent, costs[0].blamedPercent),
            },
          ],
          costs,
        ),
    );
  }

  const advice = "There are no source lines to show beside these. Compile with `-gline-tables-only`, and record again.";
  return {
    element: files.length
      ? h("section", "card pane", h("header", {}, h("h2", {}, "Source"), picker), body)
      : h("p", "note info sourceless", prose(advice)),
    /** @param {string | null} place */
    show(place) {
      const file = fileAndLine(place)[0] ?? (shownFile || files[0]);
      shownPlace = place ?? "";
      if (file === shownFile) mark();
      else if (file) showFile(file);
    },
  };
}
