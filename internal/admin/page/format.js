/** @param {number} n @returns {string} */
export function number(n) {
  return n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
}

/** @param {number} seconds @returns {string} */
export function span(seconds) {
  if (seconds >= 2 * 86400) return `${number(seconds / 86400)} days`;
  if (seconds >= 2 * 3600) return `${number(seconds / 3600)} h`;
  if (seconds >= 120) return `${number(seconds / 60)} min`;
  return `${number(seconds)} s`;
}

/** @param {string} time @returns {string} */
export function utc(time) {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/**
 * Both times are the server's, as the browser's clock may be wrong.
 * @param {string} time
 * @param {string} now
 * @returns {string}
 */
export function ago(time, now) {
  return `${span(Math.max(Math.round((Date.parse(now) - Date.parse(time)) / 1000), 0))} ago`;
}
