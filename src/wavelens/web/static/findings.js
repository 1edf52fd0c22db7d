// Findings, each with its advice and the way to its evidence. The view that one leads to shows it again, with its figures.

import { address, amended, here, scopeAsked } from "./address.js";
import { addressOfCall, addressOfSubject } from "./destinations.js";
import { h } from "./dom.js";
import { badge, folded, link, prose } from "./parts.js";
import { inPageWords } from "./wording.js";

/** @typedef {(block: Json) => Child} Draw */

/** Those that were listed, by key, so that following one needs no new report. @type {Map<string, Json>} */
const listed = new Map();

/** @param {Json} finding */
function addressesOf({ subject, next, key }) {
  const following = next && addressOfCall(next.tool, next.arguments);
  // Who waits for a rank shows among the ranks, and not in its own overview.
  const own = subject?.kind === "rank" ? address("ranks") : addressOfSubject(subject);
  const target = own ?? following ?? address("timeline");
  const named = new URLSearchParams({ finding: key });
  return { target: `${target}${target.includes("?") ? "&" : "?"}${named}`, further: following !== target && following };
}

/** @param {Json} finding @param {Draw} draw */
function figuresOf(finding, draw) {
  const { further } = addressesOf(finding);
  const text = finding.next?.tool === "capture_sql" ? "Run the query behind it" : "Look closer";
  const isElsewhere = further && !further.startsWith(`#/${here().view}?`);
  return h("div", "stack", finding.figures.map(draw), isElsewhere && h("p", {}, link(text, further)));
}

/** @type {(finding: Json, title: Child, figures: Child) => HTMLElement} */
const entry = ({ severity, advice, gain }, title, figures) =>
  h(
    "li",
    {},
    badge(severity, severity),
    h(
      "div",
      {},
      h("h3", {}, title),
      h("p", "soft advice", prose(inPageWords(advice))),
      h("div", "figures", gain && h("span", "gain", "A fix saves ", h("b", {}, gain)), figures),
    ),
  );

/** @param {Json[]} findings @param {Draw} draw */
export function findingList(findings, draw) {
  const others = findings.filter(({ key }) => key !== here().params.finding);
  const entries = others.map((finding) => {
    listed.set(finding.key, finding);
    return entry(
      finding,
      link(finding.title, addressesOf(finding).target),
      folded("Figures", figuresOf(finding, draw)),
    );
  });
  return entries.length > 0 && h("ol", "findings", entries);
}

/** The finding that led to this view. @param {Page} page @param {Draw} draw */
export async function followedFinding({ params, ask }, draw) {
  const { finding: key, gpu, graphCapture } = params;
  const finding = listed.get(key) ?? (await ask("finding", { key, scope: scopeAsked(), gpu, graphCapture })).finding;
  if (!finding) return undefined;
  const close = h("a", { className: "dismiss", ariaLabel: "Hide the finding" }, "✕");
  close.addEventListener("click", () => (close.href = amended({ finding: undefined })));
  close.href = amended({ finding: undefined });
  return h(
    "section",
    { className: "card followed", ariaLabel: "Finding" },
    close,
    h("ol", "findings", entry(finding, finding.title, figuresOf(finding, draw))),
  );
}
