// The Jacobian and Hessian views. Hovering is handled in the page. Zooming, products, finite
// differences and a large spectrum need the kernel, which holds the matrix and the function.
// A saved page holds the matrix itself, and so can still zoom.

const WAITING = "Waiting for the kernel…";

function render({ model, el, signal }) {
  const data = model.get("_data");
  const heading = [span("wb-title", data.title), span("wb-muted wb-matrix-size", data.size)];
  const problems = data.problems.map((text) => div("wb-note wb-alarming", text));
  if (!data.map) {
    const bar = div("wb-header", ...heading);
    el.append(div("wb-view wb-matrix", bar, ...problems));
    return;
  }

  watchKernel({ model, el, signal }, loss, onKernelChange);
  const [whole, saved] = [unpack(data.map, data.map.bytes), model.get("_saved")];
  const held = heldPictures(data, saved, whole);
  const kernel = connect(model, held);
  const canDraw = (name) => !python.absence || name in held;
  const canZoom = () => canDraw(map.estimate ? "differences" : "values");
  const sizes = [data.rows.at(-1).stop, data.columns.at(-1).stop];
  const everything = sizes.map((size) => [0, size]);
  let [map, picture, spectrum] = [whole, null, saved?.spectrum ?? data.spectrum];
  // The ranges of rows and columns that are shown, and the entry that was picked.
  let [region, picked, panel, dragged] = [everything, null, "spectrum", null];

  const pictures = tabs(
    "Picture",
    { values: "Values", sparsity: "Sparsity", differences: "Finite differences" },
    (key) => {
      model.set("showing", key);
      model.save_changes();
    },
  );
  const panels = tabs("Panel", { spectrum: spectrum.title, row: "Pullback", column: "Pushforward" }, open);
  const zoomButton = (sign, label, onclick) => html("button", { title: label, "aria-label": label, onclick }, sign);
  const zoomButtons = [
    zoomButton("+", "Zoom in", () => zoom(0.5)),
    zoomButton("−", "Zoom out", () => zoom(2)),
    zoomButton("All", "Show the whole matrix", () => showRegion(everything)),
  ];
  const marks = Object.fromEntries(
    ["line", "picked", "hovered", "dragged"].map((name) => [name, svg("rect", { class: `wb-mark wb-${name}-mark` })]),
  );
  const tip = html("div", { class: "wb-matrix-tip", role: "status", hidden: true });
  const mapPane = html("div", {
    class: "wb-matrix-map",
    tabindex: 0,
    role: "application",
    "aria-label": `${data.title}. Arrow keys move, R and C pick a row or column, + and - zoom.`,
    onpointerdown,
    onpointermove,
    onpointerup,
    onpointerleave: () => hover(null),
    onblur: () => hover(null),
  });
  const side = html("div", { class: "wb-matrix-panel", "aria-live": "polite" });
  const caption = html("div", { class: "wb-note wb-matrix-caption", "aria-live": "polite" });
  const root = viewRoot(
    "wb-matrix",
    div("wb-header", ...heading, pictures.element, div("wb-tabs", ...zoomButtons)),
    div("wb-matrix-body", mapPane, div("wb-matrix-side", panels.element, side)),
    caption,
    ...problems,
    tip,
  );
  root.removeAttribute("tabindex"); // The heat map takes the focus.

  const sides = () => [map.layout.rows, map.layout.columns];
  const counts = () => sides().map(({ edges }) => edges.length - 1);
  const cellAt = (entry) => sides().map((each, axis) => cellOf(each, entry[axis]));
  const isWhole = () => String(region) === String(everything);

  function entryIn([row, column]) {
    const index = row * counts()[1] + column;
    return [map.rows[index], map.columns[index]];
  }

  /** Outline the cells from one corner to the other, or none if a corner is out of sight. */
  function outline(mark, from, to = from) {
    const shown = from && Math.min(...from, ...to) >= 0;
    mark.toggleAttribute("hidden", !shown);
    if (!shown) return;
    [["y", "height"], ["x", "width"]].forEach(([start, length], axis) => {
      const { cell } = sides()[axis]; // The stroke lies outside, or it would cover a small cell.
      mark.setAttribute(start, Math.min(from[axis], to[axis]) * cell - 1);
      mark.setAttribute(length, (Math.abs(from[axis] - to[axis]) + 1) * cell + 2);
    });
  }

  function markPicked() {
    const [row, column] = picked ? cellAt(picked) : [-1, -1];
    const [bottom, right] = counts().map((count) => count - 1);
    const ends = { row: [[row, 0], [row, right]], column: [[0, column], [bottom, column]], spectrum: [null] };
    outline(marks.line, ...ends[panel]);
    outline(marks.picked, panel === "spectrum" ? [row, column] : null);
  }

  function hover(cell) {
    outline(marks.hovered, cell);
    tip.hidden = !cell;
    if (!cell) return;
    tip.replaceChildren(...cellTooltip(data, map, cell, canZoom()));
    tip.style.left = tip.style.top = 0;
    const [box, spot] = [root.getBoundingClientRect(), marks.hovered.getBoundingClientRect()];
    const below = spot.bottom - box.top + 10;
    const fits = below + tip.offsetHeight < box.height - 6;
    tip.style.left = `${clamp(spot.left - box.left, 6, box.width - tip.offsetWidth - 8)}px`;
    tip.style.top = `${fits ? below : spot.top - box.top - tip.offsetHeight - 10}px`;
  }

  function setCaption(text, alarming = false) {
    caption.textContent = text;
    caption.classList.toggle("wb-alarming", alarming);
  }

  function show(next, showing, words, alarming) {
    map = next;
    region = sides().map(({ edges }) => [edges[0], edges.at(-1)]);
    picture = drawHeatMap(map, showing, data.style);
    picture.append(...Object.values(marks));
    mapPane.replaceChildren(picture);
    mapPane.style.flexBasis ||= picture.style.width; // That of the whole, so that the panel stays put.
    root.dataset.showing = showing;
    const [rows, columns] = region.map(([start, stop]) => `${start} to ${stop - 1}`);
    const place = isWhole() ? "" : `Showing rows ${rows} and columns ${columns}.`;
    setCaption([words, place, map.note].filter(Boolean).join(" "), alarming);
    zoomButtons[0].ariaDisabled = region.every(([start, stop]) => stop - start <= SMALLEST_WINDOW);
    zoomButtons[1].ariaDisabled = zoomButtons[2].ariaDisabled = isWhole();
    markAvailable();
    outline(marks.dragged, null);
    markPicked();
    hover(null);
  }

  function markAvailable() {
    setAvailable(pictures.element.lastChild, canDraw("differences"));
    for (const button of zoomButtons.slice(0, 2)) setAvailable(button, canZoom());
    for (const button of [...panels.element.children].slice(1)) setAvailable(button, !python.absence);
  }

  function loss() {
    const rest = canDraw("differences") ? "Pullbacks and pushforwards" : "Pullbacks, pushforwards and finite differences";
    if (canDraw("values")) return `${rest} need Python.`;
    return `${rest} need Python, and so does zooming${saved ? ", since the matrix is too large for a page" : ""}.`;
  }

  /** Give up the requests that a kernel which is gone will never answer. */
  function onKernelChange() {
    markAvailable();
    if (!python.absence) return;
    const wasWaiting = ["product", "spectrum"].filter(kernel.forget).length > 0;
    if (wasWaiting) open("spectrum");
    if (kernel.forget("map")) showRegion(region);
  }

  /** Show a region in the chosen picture. */
  function showRegion(wanted, then = () => {}) {
    const chosen = model.get("showing");
    const showing = chosen === "differences" && !canDraw(chosen) ? "values" : chosen;
    const differences = showing === "differences";
    pictures.mark(showing);
    kernel.forget("map");
    const known = String(wanted) === String(everything) ? whole : String(wanted) === String(region) && map;
    if (!differences && known && !known.estimate) {
      show(known, showing, data.captions[showing]);
      return then();
    }
    if (!differences && !canDraw("values")) return show(map.estimate ? whole : map, showing, data.captions[showing]);
    if (!python.absence) setCaption(WAITING);
    kernel.ask({ ask: "map", rows: wanted[0], columns: wanted[1], differences }, (answer) => {
      if (!answer.map) return show(whole, "values", answer.error ?? answer.verdict, true);
      const words = differences ? `${answer.verdict} Cells show the differences.` : data.captions[showing];
      show(answer.map, showing, words, differences && !answer.agrees);
      then();
    });
  }

  function zoom(factor) {
    if (!canZoom()) return;
    const visible = picked && Math.min(...cellAt(picked)) >= 0;
    showRegion(
      region.map(([start, stop], axis) =>
        windowAround(visible ? picked[axis] + 0.5 : (start + stop) / 2, (stop - start) * factor, sizes[axis]),
      ),
    );
  }

  function open(next) {
    panel = python.absence ? "spectrum" : next;
    panels.mark(panel);
    kernel.forget("product");
    side.ariaBusy = false;
    if (panel === "spectrum") side.replaceChildren(...drawSpectrum(spectrum, computeSpectrum));
    else showProduct(panel === "row");
    markPicked();
  }

  function showProduct(backward) {
    picked ??= entryIn([0, 0]);
    // The last product stays, dimmed, so that nothing jumps while the arrow keys are held down.
    if (!side.querySelector(".wb-matrix-call")) side.replaceChildren(paragraph("wb-muted", WAITING));
    side.ariaBusy = true;
    kernel.ask({ ask: "product", backward, position: picked[backward ? 0 : 1] }, (answer) => {
      side.ariaBusy = false;
      const parts = answer.error ? [paragraph("wb-alarming", answer.error)] : drawProduct(answer, backward, data.style);
      side.replaceChildren(...parts);
    });
  }

  function computeSpectrum() {
    mapPane.focus({ preventScroll: true }); // The button is about to go.
    side.replaceChildren(paragraph("wb-muted", WAITING));
    kernel.ask({ ask: "spectrum" }, (answer) => {
      spectrum = answer.error ? { ...spectrum, note: answer.error } : answer;
      if (panel === "spectrum") open(panel);
    });
  }

  /** The cell nearest to the pointer. */
  function cellUnder({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(picture.getScreenCTM().inverse());
    return [y, x].map((at, axis) => clamp(Math.floor(at / sides()[axis].cell), 0, counts()[axis] - 1));
  }

  function onpointerdown(event) {
    if (event.button !== 0) return;
    const [cell, { classList }] = [cellUnder(event), event.target];
    if (classList.contains("wb-cells")) {
      dragged = { cell, x: event.clientX, y: event.clientY };
      event.target.setPointerCapture(event.pointerId);
    } else if (classList.contains("wb-zone")) {
      picked = entryIn(cell);
      open(classList.contains("wb-rows") ? "row" : "column");
    }
  }

  const isDragging = (event) => dragged && canZoom() && Math.hypot(event.clientX - dragged.x, event.clientY - dragged.y) > 6;

  function onpointermove(event) {
    const cell = cellUnder(event);
    if (!event.buttons) dragged = null;
    outline(marks.dragged, isDragging(event) ? dragged.cell : null, cell);
    hover(!isDragging(event) && event.target.classList.contains("wb-cells") ? cell : null);
  }

  function onpointerup(event) {
    if (!dragged) return;
    const [from, to, far] = [dragged.cell, cellUnder(event), isDragging(event)];
    dragged = null;
    if (far && String(from) !== String(to)) {
      const ends = (edges, a, b) => [edges[Math.min(a, b)], edges[Math.max(a, b) + 1]];
      return showRegion(sides().map(({ edges }, axis) => ends(edges, from[axis], to[axis])));
    }
    outline(marks.dragged, null);
    picked = entryIn(from);
    open(panel === "column" ? "column" : "row");
  }

  /** Move the picked entry by cells. At the edge of a zoomed region, the region moves along. */
  function move(by) {
    const start = picked && cellAt(picked);
    const cell = start && Math.min(...start) >= 0 ? start.map((at, axis) => at + by[axis]) : [0, 0];
    const inside = cell.map((at, axis) => clamp(at, 0, counts()[axis] - 1));
    const beyond = region.map(([first, stop], axis) =>
      cell[axis] === inside[axis] ? picked?.[axis] : clamp(by[axis] < 0 ? first - 1 : stop, 0, sizes[axis] - 1),
    );
    const arrive = (entry) => {
      picked = entry;
      panel === "spectrum" ? markPicked() : open(panel);
      hover(cellAt(picked));
    };
    if (String(cell) === String(inside) || Math.min(...cellAt(beyond)) >= 0) return arrive(entryIn(inside));
    const moved = region.map(([first, stop], axis) =>
      by[axis] ? windowAround(beyond[axis], stop - first, sizes[axis]) : [first, stop],
    );
    showRegion(moved, () => arrive(beyond));
  }

  onKeys(root, (stride) => ({
    ArrowUp: () => move([-stride, 0]),
    ArrowDown: () => move([stride, 0]),
    ArrowLeft: () => move([0, -stride]),
    ArrowRight: () => move([0, stride]),
    r: () => open("row"),
    c: () => open("column"),
    s: () => open("spectrum"),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: () => showRegion(everything),
  }));

  const follow = () => showRegion(region);
  model.on("change:showing", follow);
  show(whole, "values", data.captions.values);
  follow();
  open("spectrum");
  el.append(root);
  return () => {
    model.off("change:showing", follow);
    kernel.close();
  };
}

export default { render };
