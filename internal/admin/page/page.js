import { Chart } from "./chart.js";
import { element, fill, find } from "./dom.js";
import { number, span, utc } from "./format.js";
import { hasFreshOplog, hideTables, showTables } from "./tables.js";

/** @typedef {import("./status.js").Status} Status */

const rate = new Chart("#rate", number);
const lag = new Chart("#lag", span);

/** @param {string} verdict @param {string[]} reasons @returns {void} */
function showVerdict(verdict, reasons) {
  document.title = `Tailrace ${find("#name").textContent}: ${verdict}`;
  fill("#verdict", verdict);
  find("#verdict").classList.toggle("healthy", verdict === "healthy");
  fill("#attention", ...reasons.map((reason) => element("li", { "data-key": reason }, reason)));
}

/** @param {Status | null} s @returns {void} */
function showFacts(s) {
  const oplog = s && hasFreshOplog(s) ? s.oplog : null;
  const leader = s?.leader && `${s.leader.host}, pid ${s.leader.pid}${s.leader.silent ? ", silent" : ""}`;
  /** @type {[string, string | null][]} */
  const facts = [
    ["Leader", s && (leader ?? "none")],
    ["Position", s && (s.position ? `${span(s.positionAgeSeconds)} old` : "none yet")],
    ["Oplog window", oplog && span(oplog.windowSeconds)],
    ["Time left in the oplog", oplog && span(oplog.timeLeftSeconds)],
  ];
  fill(
    "#facts",
    ...facts.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value ?? "unknown"))),
  );
}

/** @param {Status} s @returns {void} */
function show(s) {
  fill("#name", s.name);
  showVerdict(s.healthy ? "healthy" : "needs attention", s.attention);
  const reported = s.ageSeconds > 0 ? `, last reported ${span(Math.round(s.ageSeconds))} ago` : "";
  const own = s.instance.state === s.state ? "" : ` · this instance: ${s.instance.state}`;
  fill("#state", ...[s.state, reported, `${own} · ${s.instance.version}`].map((text) => element("span", {}, text)));
  showFacts(s);
  rate.add(s.leader?.silent ? null : s.messagesPerSecond);
  lag.add(s.leader?.silent ? null : s.lagSeconds);
  showTables(s);
}

/**
 * Takes away every figure, as none of them is current.
 * @param {Status | null} last
 * @returns {void}
 */
function showNoAnswer(last) {
  const since = last ? ` It last answered at ${utc(last.at)}.` : "";
  showVerdict("no answer", [`This instance does not answer, and another may be leading.${since}`]);
  fill("#state");
  showFacts(null);
  rate.add(null);
  lag.add(null);
  hideTables();
}

/** @returns {Promise<Status | null>} */
async function fetchStatus() {
  try {
    const response = await fetch("status", { signal: AbortSignal.timeout(2500) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

/** @param {Status | null} last @returns {Promise<void>} */
async function refresh(last) {
  const status = await fetchStatus();
  setTimeout(refresh, 1000, status ?? last);
  if (status) show(status);
  else showNoAnswer(last);
}

refresh(null);
