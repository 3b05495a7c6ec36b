// Whatever comes from the server is set as text, never as markup. Only what has changed is touched, so that a
// selection stays, and a screen reader is not told the same each second.

/** @param {string} selector @returns {Element} */
export function find(selector) {
  const found = document.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * Spells out the characters that would reverse or hide the text around them.
 * @param {string} text
 * @returns {string}
 */
function visible(text) {
  return text.replace(/\p{Cf}/gu, (mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 * @returns {HTMLElement}
 */
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return made;
}

/**
 * Gives an element these children.
 * @param {string} selector
 * @param {(Node | string)[]} children
 * @returns {void}
 */
export function fill(selector, ...children) {
  update(find(selector), element("div", {}, ...children));
}

/**
 * Nodes stand for the same thing if they have the same tag and attributes. A list tells its entries apart by data-key.
 * @param {Node} a
 * @param {Node} b
 * @returns {boolean}
 */
function isSame(a, b) {
  return a instanceof Text ? b instanceof Text : a.cloneNode(false).isEqualNode(b.cloneNode(false));
}

/** @param {Node} shown @param {Node} wanted @returns {void} */
function update(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown instanceof Text) {
    shown.data = wanted.textContent ?? "";
    return;
  }
  const left = [...shown.childNodes];
  for (const child of [...wanted.childNodes]) {
    const at = left.findIndex((old) => isSame(old, child));
    if (at < 0) {
      shown.insertBefore(child, left[0] ?? null);
      continue;
    }
    for (const passed of left.splice(0, at)) passed.remove();
    update(left.splice(0, 1)[0], child);
  }
  for (const rest of left) rest.remove();
}
