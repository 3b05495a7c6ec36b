// Whatever comes from the server is set as text, never as markup.

/**
 * @typedef {object} Snapshot
 * @property {string} id
 * @property {string} state
 * @property {string} [collection]
 * @property {string[]} namespaces
 * @property {number} progress
 * @property {number} total
 * @property {string} [error]
 */

/**
 * @typedef {object} Sink
 * @property {string} name
 * @property {string} address
 * @property {string} state
 * @property {boolean} [stopped]
 * @property {boolean} [ownCursor]
 * @property {number} lagSeconds
 * @property {number | null} timeLeftSeconds
 * @property {string} [lastError]
 * @property {string} [lastErrorAt]
 */

/**
 * @typedef {object} Status
 * @property {string} name
 * @property {boolean} healthy
 * @property {string} state
 * @property {string} [stalled]
 * @property {{change: string, cause: string}} [stoppedAt]
 * @property {{host: string, pid: number} | null} leader
 * @property {{state: string, version: string}} instance
 * @property {string} [position]
 * @property {number} positionAgeSeconds
 * @property {number} lagSeconds
 * @property {{windowSeconds: number, timeLeftSeconds: number} | null} oplog
 * @property {{namespace: string, perSecond: number}[]} collections
 * @property {Sink[]} sinks
 * @property {Snapshot[]} snapshots
 * @property {{id: string, reason: string, from: string, to: string, repair: string}[]} gaps
 */

const samples = 300;
/** @type {{rate: number[], lag: number[]}} */
const history = { rate: [], lag: [] };

/** @param {string} selector @returns {Element} */
function find(selector) {
  const found = document.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} tag @param {(Node | string)[]} children @returns {HTMLElement} */
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** @param {number} n @returns {string} */
function number(n) {
  return n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
}

/** @param {number} seconds @returns {string} */
function span(seconds) {
  if (seconds >= 2 * 86400) return `${number(seconds / 86400)} days`;
  if (seconds >= 2 * 3600) return `${number(seconds / 3600)} h`;
  if (seconds >= 120) return `${number(seconds / 60)} min`;
  return `${number(seconds)} s`;
}

/** @param {"rate" | "lag"} id @param {number} value @param {(n: number) => string} format @returns {void} */
function chart(id, value, format) {
  const values = [...history[id], value].slice(-samples);
  history[id] = values;
  const top = Math.max(1, ...values);
  const step = 300 / Math.max(values.length - 1, 30);
  const points = values.map((v, i) => `${300 - (values.length - 1 - i) * step},${100 - (v / top) * 95}`);
  find(`#${id} polyline`).setAttribute("points", points.join(" "));
  find(`#${id} b`).textContent = format(value);
  find(`#${id} small`).textContent = `0 to ${format(top)}, over the last ${span(Math.max(values.length - 1, 30))}`;
}

/** @param {string} id @param {string[]} headings @param {string[][]} rows @returns {void} */
function table(id, headings, rows) {
  find(`#${id}`).toggleAttribute("hidden", rows.length === 0);
  const next = element(
    "table",
    element("tr", ...headings.map((text) => element("th", text))),
    ...rows.map((cells) => element("tr", ...cells.map((text) => element("td", text)))),
  );
  // One that has not changed keeps the selection of someone copying a command.
  const shown = find(`#${id} table`);
  if (!shown.isEqualNode(next)) shown.replaceWith(next);
}

/** @param {string} text @param {boolean} healthy @returns {void} */
function verdict(text, healthy) {
  find("#verdict").textContent = text;
  find("#verdict").classList.toggle("healthy", healthy);
}

/** @param {Status} s @returns {void} */
function show(s) {
  document.title = `Tailrace ${s.name}`;
  find("#name").textContent = s.name;
  verdict(s.healthy ? "healthy" : "needs attention", s.healthy);
  const own = s.instance.state === s.state ? "" : ` (this instance: ${s.instance.state})`;
  const stoppedAt = s.stoppedAt && `stopped at ${s.stoppedAt.change}: ${s.stoppedAt.cause}`;
  const state = [`${s.state}${own}`, stoppedAt, s.stalled, s.instance.version];
  find("#state").textContent = state.filter(Boolean).join(" · ");
  const facts = [
    ["Leader", s.leader ? `${s.leader.host}, pid ${s.leader.pid}` : "none"],
    ["Position", s.position ? `${span(s.positionAgeSeconds)} old` : "none yet"],
    ["Oplog window", s.oplog ? span(s.oplog.windowSeconds) : "unknown"],
    ["Time left in the oplog", s.oplog ? span(s.oplog.timeLeftSeconds) : "unknown"],
  ];
  find("#facts").replaceChildren(
    ...facts.map(([name, value]) => element("div", element("dt", name), element("dd", value))),
  );
  const rate = s.collections.reduce((sum, c) => sum + c.perSecond, 0);
  chart("rate", rate, number);
  chart("lag", s.lagSeconds, span);
  table(
    "gaps",
    ["Id", "Reason", "From", "To", "Repair"],
    s.gaps.map((g) => [g.id, g.reason, g.from, g.to, g.repair]),
  );
  table(
    "sinks",
    ["Sink", "Address", "State", "Lag", "Time left", "Last error"],
    s.sinks.map((k) => [
      k.name,
      k.address,
      `${k.stopped ? "stopped" : k.state}${k.ownCursor ? ", on its own cursor" : ""}`,
      span(k.lagSeconds),
      k.timeLeftSeconds === null ? "unknown" : span(k.timeLeftSeconds),
      k.lastError ? `${k.lastErrorAt}: ${k.lastError}` : "none",
    ]),
  );
  table(
    "snapshots",
    ["Id", "State", "Collection", "Documents"],
    s.snapshots.map((j) => [
      j.id,
      j.error ? `${j.state}: ${j.error}` : j.state,
      j.collection ?? j.namespaces.join(", "),
      j.total ? `${number(j.progress)} of ${number(j.total)}` : number(j.progress),
    ]),
  );
  table(
    "collections",
    ["Collection", "Messages a second"],
    s.collections.map((c) => [c.namespace, number(c.perSecond)]),
  );
}

/** @returns {Promise<void>} */
async function refresh() {
  try {
    const response = await fetch("status", { signal: AbortSignal.timeout(5000) });
    show(await response.json());
  } catch {
    verdict("no answer", false);
  }
  setTimeout(refresh, 1000);
}

refresh();
