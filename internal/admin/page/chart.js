import { fill, find } from "./dom.js";
import { span } from "./format.js";

// Times are in seconds. Samples that are further apart than longestStep have an outage, or a sleep, between them.
const shortestWindow = 30;
const longestWindow = 300;
const longestStep = 3;
const width = 300;
const height = 100;

/** A figure over the last minutes. The times for which it is not known are shaded. */
export class Chart {
  /** @type {{at: number, value: number}[]} */
  #samples = [];
  #openedAt = Date.now() / 1000;
  #selector;
  #format;

  /** @param {string} selector @param {(value: number) => string} format */
  constructor(selector, format) {
    this.#selector = selector;
    this.#format = format;
  }

  /** @param {number | null} value is null if it is not known now @returns {void} */
  add(value) {
    const now = Date.now() / 1000;
    if (value !== null) this.#samples.push({ at: now, value });
    this.#samples = this.#samples.filter((sample) => now - sample.at <= longestWindow);
    const window = Math.min(Math.max(now - this.#openedAt, shortestWindow), longestWindow);
    const top = Math.max(1, ...this.#samples.map((sample) => sample.value));
    this.#draw(now, window, top);
    fill(`${this.#selector} b`, value === null ? "unknown" : this.#format(value));
    fill(`${this.#selector} small`, `0 to ${this.#format(top)}, over the last ${span(window)}`);
  }

  /** @param {number} now @param {number} window @param {number} top @returns {void} */
  #draw(now, window, top) {
    /** @param {number} at @returns {number} */
    const x = (at) => width * (1 - (now - at) / window);
    /** @param {number} from @param {number} to @returns {string} */
    const shade = (from, to) => (to - from > longestStep ? `M${x(from)},0H${x(to)}V${height}H${x(from)}Z` : "");
    let line = "";
    let unknown = "";
    let last = Math.max(this.#openedAt, now - window);
    for (const { at, value } of this.#samples) {
      const outage = shade(last, at);
      unknown += outage;
      line += `${outage || !line ? "M" : "L"}${x(at)},${height * (1 - (0.95 * value) / top)}`;
      last = at;
    }
    find(`${this.#selector} .line`).setAttribute("d", line);
    find(`${this.#selector} .unknown`).setAttribute("d", unknown + shade(last, now));
  }
}
