// What all views share. Elements are built from text nodes, so a user's label never becomes markup.

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

// toLocaleString would make one of these for each number, and that is slow.
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 12 }).format;

/** The numbers in bytes that Python sent. */
function toFloat64({ buffer, byteOffset, byteLength }) {
  return new Float64Array(buffer.slice(byteOffset, byteOffset + byteLength));
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const div = (className, ...children) => html("div", { class: className }, ...children);
const span = (className, ...children) => html("span", { class: className }, ...children);
const svgText = (className, x, y, anchor, text, more = {}) =>
  svg("text", { class: className, x, y, "text-anchor": anchor, ...more }, text);

/** The outermost element of a view. Without the data attribute, JupyterLab would take its keys. */
function viewRoot(className, ...children) {
  return html("div", { class: `wb-view ${className}`, tabindex: 0, "data-lm-suppress-shortcuts": true }, ...children);
}

/** A row of buttons, of which one is pressed. `choices` maps keys to labels. */
function tabs(label, choices, choose) {
  const keys = Object.keys(choices);
  const buttons = keys.map((key) => html("button", { onclick: () => choose(key) }, choices[key]));
  const mark = (chosen) => buttons.forEach((button, i) => (button.ariaPressed = keys[i] === chosen));
  return { mark, element: html("div", { class: "wb-tabs", role: "group", "aria-label": label }, ...buttons) };
}

/** Handle keys in an element. `actions(stride)` maps keys to functions; with Shift the stride is 10. */
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const action = key === "Escape" ? () => event.target.blur() : actions(event.shiftKey ? 10 : 1)[key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    action();
    event.preventDefault();
    event.stopPropagation();
  });
}

/** Scroll a panel to an element that is within `margin` of its edge. scrollIntoView would move the notebook too. */
function reveal(panel, element, margin = 0) {
  if (!element) return;
  const [outer, inner] = [panel.getBoundingClientRect(), element.getBoundingClientRect()];
  const bottom = Math.min(inner.bottom, inner.top + 44); // Of a tall element, the top matters.
  const room = Math.min(margin, outer.height / 4);
  if (inner.top < outer.top + room || bottom > outer.bottom - room) {
    panel.scrollTop += (inner.top + bottom - outer.top - outer.bottom) / 2;
  }
  if (inner.left < outer.left || inner.right > outer.right) {
    panel.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

/** An SVG path of S-curves down through `points`. */
function curveThrough(points) {
  const curves = points.slice(1).map(([x, y], i) => {
    const middle = (points[i][1] + y) / 2;
    return `C${points[i][0]} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return `M${points[0].join(" ")}${curves.join("")}`;
}

/** Fill a panel with the lines of a listing, and return their rows. `cells(line, index)` follow each line's number. */
function drawListing(panel, lines, cells = (line) => [span("wb-source-text", line.text)]) {
  panel.replaceChildren();
  return lines.map((line, index) => {
    const isNew = line.location !== lines[index - 1]?.location;
    if (line.after_gap) panel.append(div("wb-source-location", isNew ? line.location : ""));
    const number = span("wb-source-number", String(line.number));
    return panel.appendChild(div("wb-source-line", number, ...cells(line, index)));
  });
}
