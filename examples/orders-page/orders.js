// Lists one region's open orders, and keeps the list in step.

/** @typedef {typeof import("../../internal/realtime/browser/tailrace.js")} Tailrace */
/** @typedef {{_id: number | string | {$oid: string}, status: string}} Order */
/** @typedef {{realtime: string, collection: string, region: string, token: string}} Session */

/** @param {string} selector @returns {HTMLElement} */
const element = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {{live: boolean, reason: string}} state @returns {void} */
function showState({ live, reason }) {
  document.body.classList.toggle("live", live);
  element("#state").textContent = live ? "Live" : `Not live: ${reason}`;
}

/** @param {Order} order @returns {string} */
const numberOf = ({ _id }) => String(typeof _id === "object" ? _id.$oid : _id);

/** @param {Order[]} orders @returns {void} */
function showOrders(orders) {
  const newestFirst = orders.toSorted((a, b) => numberOf(b).localeCompare(numberOf(a), "en", { numeric: true }));
  const rows = newestFirst.map((order) => {
    const row = document.createElement("li");
    row.append(`Order ${numberOf(order)} `, Object.assign(document.createElement("b"), { textContent: order.status }));
    return row;
  });
  element("ul").replaceChildren(...rows);
  element("#empty").hidden = orders.length > 0;
}

/** @returns {Promise<Session>} */
async function getSession() {
  const response = await fetch("session");
  if (!response.ok) throw new Error(`the application answers ${response.status}`);
  return response.json();
}

/** @param {number} attempt @returns {Promise<void>} */
async function start(attempt) {
  try {
    const { realtime, collection, region } = await getSession();
    element("h1").textContent = `Live orders in ${region}`;
    // A browser remembers an import that has failed, so each attempt has a URL of its own.
    /** @type {Tailrace} */
    const { liveList } = await import(`${realtime}/tailrace.js?${attempt}`);
    liveList({
      collection,
      filter: { status: { $ne: "shipped" } },
      token: async () => (await getSession()).token,
      onChange: showOrders,
      onState: showState,
    });
  } catch (error) {
    showState({ live: false, reason: error instanceof Error ? error.message : String(error) });
    setTimeout(start, 2000, attempt + 1);
  }
}

start(0);
