import { element, fill, find } from "./dom.js";
import { ago, number, span, utc } from "./format.js";

/** @typedef {import("./status.js").Status} Status */

/**
 * @typedef {object} Row
 * @property {string} key
 * @property {string[]} cells
 * @property {(Node | string)[][]} notes are too long for a cell, and each gets the table's whole width
 */

/** @param {string} id @param {string[]} headings @param {Row[]} rows @returns {void} */
function table(id, headings, rows) {
  find(`#${id}`).toggleAttribute("hidden", rows.length === 0);
  const head = element("thead", {}, element("tr", {}, ...headings.map((text) => element("th", {}, text))));
  const bodies = rows.map(({ key, cells, notes }) =>
    element(
      "tbody",
      { "data-key": key },
      element("tr", {}, ...cells.map((text, i) => element("td", { "data-label": headings[i] }, text))),
      ...notes.map((note) =>
        element("tr", { class: "note" }, element("td", { colspan: String(headings.length) }, ...note)),
      ),
    ),
  );
  fill(`#${id} table`, head, ...bodies);
}

/** @param {string} text @returns {HTMLElement} */
function label(text) {
  return element("small", {}, `${text} `);
}

/** @param {import("./status.js").Sink} sink @param {Status} s @returns {Row} */
function sinkRow(sink, s) {
  let state = sink.stopped ? "stopped" : sink.state;
  if (s.leader?.silent) state = "unknown";
  else if (sink.pause) state = sink.state === "paused" ? `paused ${ago(sink.pause.since, s.at)}` : "pausing";
  else if (sink.ownCursor) state += ", on its own cursor";
  const notes = [];
  if (sink.stoppedAt) {
    notes.push([label("Stopped at"), `${sink.stoppedAt.change}: ${sink.stoppedAt.cause}`]);
  } else if (sink.lastError && sink.lastErrorAt) {
    notes.push([label(`Last error, ${ago(sink.lastErrorAt, s.at)} (${utc(sink.lastErrorAt)})`), sink.lastError]);
  }
  const timeLeft = sink.timeLeftSeconds === null || !hasFreshOplog(s) ? "unknown" : span(sink.timeLeftSeconds);
  return { key: sink.name, cells: [sink.name, state, span(sink.lagSeconds), timeLeft, sink.address], notes };
}

/**
 * The oplog is measured every ten seconds while MongoDB answers.
 * @param {Status} s
 * @returns {boolean}
 */
export function hasFreshOplog(s) {
  return s.oplog !== null && s.oplog.ageSeconds < 30;
}

/** @param {import("./status.js").Snapshot} job @param {Status} s @returns {Row} */
function snapshotRow(job, s) {
  const mostNames = 3;
  const more = job.namespaces.length > mostNames ? ` and ${job.namespaces.length - mostNames} more` : "";
  const names = job.collection ?? job.namespaces.slice(0, mostNames).join(", ") + more;
  return {
    key: `${job.id} ${job.sinks}`,
    cells: [
      job.id,
      job.endedAt ? `${job.state} ${ago(job.endedAt, s.at)}` : job.state,
      job.reason,
      job.total && job.state !== "done" ? `${number(job.progress)} of ${number(job.total)}` : number(job.progress),
      job.sinks ? `${names} for ${job.sinks.join(", ")}` : names,
    ],
    notes: job.error ? [[label("Error"), job.error]] : [],
  };
}

/** @param {Status} s @returns {void} */
export function showTables(s) {
  table(
    "gaps",
    ["Id", "Reason", "From", "To"],
    s.gaps.map((gap) => ({
      key: gap.id,
      cells: [gap.id, gap.reason, utc(gap.from), utc(gap.to)],
      notes: [[label("Repair"), element("code", {}, gap.repair)]],
    })),
  );
  table(
    "sinks",
    ["Sink", "State", "Lag", "Time left", "Address"],
    s.sinks.map((sink) => sinkRow(sink, s)),
  );
  table(
    "snapshots",
    ["Id", "State", "Reason", "Documents", "Collections"],
    [...s.snapshots, ...s.endedSnapshots].map((job) => snapshotRow(job, s)),
  );
  const { count, first = [] } = s.sensitiveFields;
  const fields = count > first.length ? [...first, `and ${count - first.length} more, which the log names`] : first;
  table(
    "sensitive",
    ["Field"],
    fields.map((field) => ({ key: field, cells: [field], notes: [] })),
  );
  // By name, as rows that changed places each second could not be read.
  const busiest = [...s.collections].sort((a, b) => a.namespace.localeCompare(b.namespace));
  table(
    "collections",
    ["Collection", "Messages/s"],
    busiest.map((c) => ({ key: c.namespace, cells: [c.namespace, number(c.perSecond)], notes: [] })),
  );
}

/** @returns {void} */
export function hideTables() {
  for (const section of document.querySelectorAll("section")) section.hidden = true;
}
