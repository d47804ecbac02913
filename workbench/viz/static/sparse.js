// The Jacobian and Hessian views with sparse=True. Python lays out the scene. Hovering is handled in
// the page, and other rows of a large matrix come from the kernel, or from the scenes in a saved page.

const HINT = "Point at an entry to see its value, and the sum that it is read from.";

const rectangle = (className, [x, y, width, height], more = {}) =>
  svg("rect", { class: className, x, y, width, height, ...more });

/** The scene's picture, and an element for each of its cells. */
function drawScene({ scene, palette }) {
  const cells = scene.cells.map(([x, y, width, height, colour, kind, text]) => {
    const cell = svg("g", { class: `wb-cell wb-${kind}` }, rectangle("", [x, y, width, height]));
    cell.style.setProperty("--wb-accent", palette[colour % palette.length]);
    if (text) cell.append(svgText("", x + width / 2, y + height / 2, "middle", text));
    return cell;
  });
  const { width, height, overview } = scene;
  const dots = overview?.dots.map(([x, y, w, h]) => `M${x} ${y}h${w}v${h}h${-w}z`).join("");
  const picture = svg(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}` },
    ...cells,
    ...scene.gaps.map(([x, y, length]) => svg("path", { class: "wb-gap", d: `M${x} ${y}v${length}` })),
    ...scene.frames.map((frame) => rectangle("wb-frame", frame)),
    ...scene.texts.map(([x, y, text, anchor, isTitle]) => svgText(isTitle ? "wb-heading" : "wb-label", x, y, anchor, text)),
    ...(overview
      ? [svg("path", { class: "wb-dots", d: dots }), rectangle("wb-band", overview.band), rectangle("wb-overview", overview.frame)]
      : []),
  );
  return { picture, cells };
}

function render({ model, el, signal }) {
  watchKernel({ model, el, signal }, loss);
  const saved = model.get("_saved");
  let [data, cells, current] = [null, [], -1];
  const pane = div("wb-sparse-scene");
  const tip = html("div", { class: "wb-note wb-sparse-tip", role: "status" });
  const notes = div("wb-sparse-notes");
  const button = (sign, label, onclick) => html("button", { title: label, "aria-label": label, onclick }, sign);
  const buttons = [button("↑", "Earlier rows", () => turn(-1)), button("↓", "Later rows", () => turn(1))];
  const paging = div("wb-tabs", ...buttons);
  const { title, size } = model.get("_data");
  const header = div("wb-header", span("wb-title", title), span("wb-muted wb-sparse-size", size), saved ? paging : needsPython(paging));
  const root = viewRoot("wb-sparse", header, pane, tip, notes);

  function loss() {
    if (saved) return !saved.is_whole && `It holds ${saved.scenes.length} ranges of rows. Those between them need Python.`;
    return data.scene.overview && "Other rows need Python.";
  }

  /** Show the saved scene that starts nearest to `row`, of those on that side of the one shown. */
  function goToSaved(row) {
    const [first] = data.scene.rows;
    const distance = (scene) => Math.abs(scene.rows[0] - row);
    const scenes = saved.scenes.filter(({ rows }) => Math.sign(rows[0] - first) === Math.sign(row - first));
    const [scene] = scenes.sort((a, b) => distance(a) - distance(b));
    if (scene) model.set("_data", { ...data, scene });
  }

  function go(row) {
    if (saved) goToSaved(row);
    if (python.absence) return;
    model.set("row", clamp(Math.round(row), 0, data.rows - 1));
    model.save_changes();
  }

  function turn(pages) {
    const [first, count] = data.scene.rows;
    if (data.scene.overview) go(first + pages * count);
  }

  /** Mark a cell with those that hold the same number, and fade the other colours. */
  function point(index) {
    current = index;
    const [, , , , colour, , , words, place] = data.scene.cells[index] ?? [];
    data.scene.cells.forEach((other, i) => {
      cells[i].classList.toggle("wb-faded", index >= 0 && other[4] !== colour);
      cells[i].classList.toggle("wb-marked", i === index || (place >= 0 && other[8] === place));
    });
    tip.textContent = words ?? HINT;
    tip.classList.toggle("wb-exact", index >= 0);
  }

  function onclick({ target, clientY }) {
    if (!target.matches(".wb-overview")) return;
    const box = target.getBoundingClientRect();
    go(((clientY - box.top) / box.height) * data.rows - data.scene.rows[1] / 2);
  }

  function show() {
    data = model.get("_data");
    const drawn = drawScene(data);
    const [first, count] = data.scene.rows;
    cells = drawn.cells;
    pane.replaceChildren(drawn.picture);
    notes.replaceChildren(
      div("wb-note", [...data.notes, data.scene.note].join(" ")),
      ...data.problems.map((text) => div("wb-note wb-alarming", text)),
    );
    pane.hidden = tip.hidden = !cells.length;
    paging.hidden = !data.scene.overview;
    [buttons[0].ariaDisabled, buttons[1].ariaDisabled] = [first === 0, first + count >= data.rows];
    point(-1);
  }

  fill(pane, { onclick, onpointerleave: () => point(-1) }, []);
  pane.addEventListener("pointerover", ({ target }) => point(cells.indexOf(target.closest(".wb-cell"))));
  onKeys(root, (stride) => ({
    ArrowLeft: () => point(clamp(current - stride, 0, cells.length - 1)),
    ArrowRight: () => point(clamp(current + stride, 0, cells.length - 1)),
    ArrowUp: () => turn(-stride),
    ArrowDown: () => turn(stride),
  }));
  model.on("change:_data", show);
  show();
  el.append(root);
  return () => model.off("change:_data", show);
}

export default { render };
