// The browser's side of tailrace realtime. Its types are in tailrace.d.ts.

/** @import { Identified, ListOptions, State, StreamEvent, SubscribeOptions, Subscription } from "./tailrace.js" */

const FIRST_WAIT = 250;
const LONGEST_WAIT = 10_000;
/** How long a token, or the start of an answer, may take. */
const PATIENCE = 60_000;

/**
 * Waits longer after each failure, and for a random part of that, so that clients do not all come back at once.
 * @param {number} failures @returns {Promise<void>}
 */
function backOff(failures) {
  const longest = Math.min(FIRST_WAIT * 2 ** failures, LONGEST_WAIT);
  return new Promise((resolve) => setTimeout(resolve, longest * (0.5 + Math.random() / 2)));
}

/** @param {unknown} error @returns {string} */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** A fault of the page's must not end the stream. @param {() => void} callback @returns {void} */
function callSafely(callback) {
  try {
    callback();
  } catch (error) {
    console.error(error);
  }
}

/** Writes an integer that a number would round as {$numberLong}. @param {string} json @returns {string} */
function keepingLongs(json) {
  const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
  return json.replace(stringOrNumber, (text) =>
    /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text)) ? `{"$numberLong":"${text}"}` : text,
  );
}

/**
 * Gives each block of a stream of Server-Sent Events as its fields. A comment has the empty name.
 * @param {ReadableStream<Uint8Array<ArrayBuffer>>} body @param {() => void} onBytes
 * @returns {AsyncGenerator<Map<string, string>>}
 */
async function* blocksOf(body, onBytes) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    onBytes();
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const block of blocks) {
      const lines = block.split("\n");
      yield new Map(lines.map((line) => [line.slice(0, line.indexOf(":")), line.slice(line.indexOf(":") + 2)]));
    }
  }
}

/** @template {Identified} T */
class Stream {
  #options;
  #closed = false;
  #connection = new AbortController();
  #failures = 0;
  #lastEventId = "";
  #watchdog = 0;

  /** @param {SubscribeOptions<T>} options */
  constructor(options) {
    this.#options = options;
    this.#run();
  }

  /** @returns {void} */
  close() {
    this.#closed = true;
    this.#connection.abort();
  }

  /** @param {string} reason empty if it is live @returns {void} */
  #report(reason) {
    if (!this.#closed) callSafely(() => this.#options.onState?.({ live: reason === "", reason }));
  }

  /** @returns {Promise<void>} */
  async #run() {
    await Promise.resolve(); // so that no callback runs before the caller has its subscription
    this.#report("connecting");
    while (!this.#closed) {
      this.#connection = new AbortController();
      const reason = await this.#connect().catch(messageOf);
      clearTimeout(this.#watchdog);
      this.#connection.abort();
      this.#report(reason);
      await backOff(this.#failures++);
    }
  }

  /** Ends a connection that stays silent for so long. @param {number} milliseconds @returns {void} */
  #expectBytesWithin(milliseconds) {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => this.#connection.abort(), milliseconds);
  }

  /** @returns {Promise<string>} */
  async #token() {
    /** @type {Promise<never>} */
    const tooLate = new Promise((_, reject) => {
      this.#connection.signal.addEventListener("abort", () => reject(new Error("it took too long")));
    });
    try {
      return await Promise.race([tooLate, (async () => this.#options.token())()]);
    } catch (error) {
      throw new Error(`cannot get a token: ${messageOf(error)}`);
    }
  }

  /** @returns {Promise<string>} why the connection has ended */
  async #connect() {
    const { url, collection, filter, initial } = this.#options;
    const target = new URL(
      "events",
      url ? new URL(url.replace(/\/?$/, "/"), globalThis.location?.href) : import.meta.url,
    );
    target.search = String(
      new URLSearchParams({ collection, filter: extendedJSON(filter ?? {}), initial: String(Boolean(initial)) }),
    );
    this.#expectBytesWithin(PATIENCE);
    const headers = { Authorization: `Bearer ${await this.#token()}`, "Last-Event-ID": this.#lastEventId };
    const response = await fetch(target, { headers, signal: this.#connection.signal }).catch(() => null);
    if (!response?.body) return "realtime cannot be reached, or does not allow this page's origin";
    if (!response.ok) return `realtime answers ${response.status}: ${(await response.text()).trim().slice(0, 300)}`;
    const silence = 2 * (Number(response.headers.get("Tailrace-Heartbeat")) || PATIENCE) + 5000;
    let reason = "realtime cannot reach its broker";
    try {
      for await (const fields of blocksOf(response.body, () => this.#expectBytesWithin(silence))) {
        reason = this.#take(fields) ?? "the connection has ended";
      }
    } catch {
      return "the connection was lost";
    }
    return reason;
  }

  /** @param {Map<string, string>} fields @returns {string | undefined} why the stream is about to end, if it is */
  #take(fields) {
    this.#lastEventId = fields.get("id") ?? this.#lastEventId;
    const type = fields.get("event");
    /** @type {StreamEvent<T> | undefined} */
    const event = type ? { ...JSON.parse(keepingLongs(fields.get("data") ?? "{}")), type } : undefined;
    if (event && !this.#closed) callSafely(() => this.#options.onEvent(event));
    if (type === "ready" || (fields.has("retry") && !this.#options.initial) || fields.get("") === "flowing") {
      this.#failures = 0;
      this.#report("");
    } else if (fields.get("") === "stalled") {
      this.#report("realtime cannot reach its broker");
    }
    return type === "end" ? `renewing the token: ${event?.reason}` : undefined;
  }
}

/** Writes a Date as MongoDB's, where JSON would make it a string. @param {object} value @returns {string} */
function extendedJSON(value) {
  return JSON.stringify(value, function (name, written) {
    if (written === undefined) throw new Error(`the filter's ${name} is undefined`);
    return this[name] instanceof Date ? { $date: written } : written;
  });
}

/** @template {Identified} T @param {SubscribeOptions<T>} options @returns {Subscription} */
export function subscribe(options) {
  return new Stream(options);
}

/**
 * An ObjectId or a long integer is the same as its text, which is how most APIs send it.
 * @param {Identified} of @returns {string}
 */
function idOf({ _id }) {
  if (typeof _id !== "object" || _id === null) return JSON.stringify(_id);
  if ("$oid" in _id) return JSON.stringify(_id.$oid);
  return JSON.stringify("$numberLong" in _id ? _id.$numberLong : _id);
}

/** @template {Identified} T */
class List {
  #options;
  #stream;
  #closed = false;
  /** @type {Map<string, T>} */
  #documents = new Map();
  /** The events that wait for a load to end, or null if there is none. @type {StreamEvent<T>[] | null} */
  #waiting = [];
  /** Counts the loads, so that only the newest takes effect. */
  #loads = 0;
  /** The changes up to this order are in what was loaded. */
  #loadedUntil = "";
  #isToShow = false;
  /** @type {State} */
  #streamState = { live: false, reason: "connecting" };

  /** @param {ListOptions<T>} options */
  constructor(options) {
    this.#options = options;
    this.#stream = new Stream({
      ...options,
      initial: !options.load,
      onEvent: (/** @type {StreamEvent<T>} */ event) => this.#take(event),
      onState: (state) => {
        this.#streamState = state;
        this.#report("loading");
      },
    });
  }

  /** @returns {void} */
  close() {
    this.#closed = true;
    this.#stream.close();
  }

  /** @param {string} whileLoading @returns {void} */
  #report(whileLoading) {
    const state = this.#streamState.live && this.#waiting ? { live: false, reason: whileLoading } : this.#streamState;
    if (!this.#closed) callSafely(() => this.#options.onState?.(state));
  }

  /** @param {StreamEvent<T>} event @returns {void} */
  #take(event) {
    const { load } = this.#options;
    const lacksDocument = ["insert", "update", "enter"].includes(event.type) && !event.document;
    if (load && (event.type === "ready" || event.type === "reset" || lacksDocument)) {
      this.#load(load);
    } else if (event.type === "reset") {
      this.#waiting = []; // the old list stays on show until the new one is whole
    } else if (event.type === "ready") {
      this.#replace([], "");
    } else if (this.#waiting) {
      this.#waiting.push(event);
    } else {
      this.#apply(event);
    }
  }

  /** @param {NonNullable<ListOptions<T>["load"]>} load @returns {Promise<void>} */
  async #load(load) {
    const turn = ++this.#loads;
    for (let failures = 0; turn === this.#loads && !this.#closed; failures++) {
      this.#waiting = []; // what has come so far is in what will be loaded
      try {
        const { documents, order } = await load();
        if (turn === this.#loads) this.#replace(documents, order ?? "");
        return;
      } catch (error) {
        this.#report(`cannot load the documents: ${messageOf(error)}`);
        await backOff(failures);
      }
    }
  }

  /** @param {T[]} documents @param {string} order @returns {void} */
  #replace(documents, order) {
    this.#documents = new Map(documents.map((document) => [idOf(document), document]));
    this.#loadedUntil = order;
    for (const event of this.#waiting ?? []) this.#apply(event);
    this.#waiting = null;
    this.#show();
    this.#report("");
  }

  /** @param {StreamEvent<T>} event @returns {void} */
  #apply({ key, document, order = "" }) {
    const isLoaded = this.#loadedUntil !== "" && order.slice(0, this.#loadedUntil.length) <= this.#loadedUntil;
    if (!key || isLoaded) return;
    if (document) this.#documents.set(idOf(key), document);
    else this.#documents.delete(idOf(key));
    this.#show();
  }

  /** Calls onChange once for all the events that have come together. @returns {void} */
  #show() {
    if (this.#isToShow) return;
    this.#isToShow = true;
    setTimeout(() => {
      this.#isToShow = false;
      if (!this.#closed) this.#options.onChange([...this.#documents.values()]);
    });
  }
}

/** @template {Identified} T @param {ListOptions<T>} options @returns {Subscription} */
export function liveList(options) {
  return new List(options);
}
