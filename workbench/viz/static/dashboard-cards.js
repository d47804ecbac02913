// The cards of the dashboard. Each is made once, and has `element` and `update`.

// A chart that is not on the page yet has no width. It is drawn anyway, so it never arrives empty.
let lastWidth = 480;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Returns a function that keeps one child of `parent` for each item, by its key. A child that stays is not recreated. */
function keyed(parent, make) {
  const parts = new Map();
  return (items, ...more) => {
    for (const [key, part] of parts) {
      if (items.some((item) => item.key === key)) continue;
      part.element.remove();
      parts.delete(key);
    }
    items.forEach((item, index) => {
      if (!parts.has(item.key)) parts.set(item.key, make(item));
      const [{ element }, there] = [parts.get(item.key), parent.children[index] ?? null];
      if (element !== there) parent.insertBefore(element, there);
    });
    for (const item of items) parts.get(item.key).update(item, ...more);
  };
}

function nearest(steps, step) {
  const gaps = steps.map((each) => Math.abs(each - step));
  return gaps.indexOf(Math.min(...gaps));
}

/** A line's value near a step, and where steps were merged, its extremes there. */
function reading(line, step) {
  const i = nearest(line.step, step);
  const extreme = (word, values, steps) =>
    div("wb-muted", `${word} ${valueText(values[i])} at ${stepText(steps[i])}`);
  const name = html("span", { style: lineStyle(line).style }, line.label);
  return {
    main: html("div", {}, name, ` ${line.merged ? "mean " : ""}${valueText(line.mean[i])}`),
    extremes: [extreme("highest", line.high, line.highStep), extreme("lowest", line.low, line.lowStep)],
  };
}

/** A cursor that reads values off a chart. The pointer moves it, and so do the arrow keys. */
function makeCursor(plot) {
  const cursorLine = html("div", { class: "wb-cursor", hidden: "" });
  const tip = html("div", { class: "wb-tip", role: "status", hidden: "" });
  let [lines, frame, step] = [[], null, null];
  const steps = () => [...new Set(lines.flatMap((line) => line.step))].sort((a, b) => a - b);

  function moveTo(wanted) {
    const all = wanted === null ? [] : steps();
    step = all.length ? all[nearest(all, wanted)] : null;
    cursorLine.hidden = tip.hidden = step === null;
    if (step === null) return;
    const x = frame.x(step);
    const reaches = (line) => frame.x(line.step[0]) - 4 <= x && x <= frame.x(line.step.at(-1)) + 4;
    const near = lines.filter(reaches);
    const rows = near.flatMap((line) => {
      const { main, extremes } = reading(line, step);
      return line.merged && near.length <= 2 ? [main, ...extremes] : [main];
    });
    const title = `${near.some((line) => line.merged) ? "around " : ""}step ${stepText(step)}`;
    tip.replaceChildren(div("wb-title", title), ...rows);
    cursorLine.style.left = `${x}px`;
    const left = x < frame.width / 2 ? x + 10 : x - 10 - tip.offsetWidth;
    tip.style.left = `${clamp(left, 0, frame.width - tip.offsetWidth)}px`;
  }

  plot.addEventListener("pointermove", (event) => {
    const pixels = event.clientX - plot.getBoundingClientRect().left - frame.x(0);
    moveTo(pixels / (frame.x(1) - frame.x(0)));
  });
  for (const kind of ["pointerleave", "blur"]) plot.addEventListener(kind, () => moveTo(null));
  function moveBy(points) {
    const all = steps();
    const here = step === null ? all.length : nearest(all, step);
    moveTo(all[clamp(here + points, 0, all.length - 1)] ?? null);
  }
  onKeys(plot, (stride) => ({
    ArrowLeft: () => moveBy(-stride),
    ArrowRight: () => moveBy(stride),
    Home: () => moveBy(-Infinity),
    End: () => moveBy(Infinity),
  }));
  plot.append(cursorLine, tip);
  return (newLines, newFrame) => {
    [lines, frame] = [newLines, newFrame];
    moveTo(step);
  };
}

function focusable(className, label, ...children) {
  const attributes = { class: className, tabindex: 0, role: "group", "aria-label": label };
  return html("div", attributes, ...children);
}

function makeCard(kind, name, extras, body) {
  const title = html("span", { class: "wb-title", title: name }, name);
  const heading = div("wb-card-heading", title, ...extras);
  return html("div", { class: `wb-card ${kind}`, "data-name": name }, heading, body);
}

function makeChart({ key, name }, model, { height, showsLatest }) {
  const toggle = html("input", { type: "checkbox" });
  toggle.addEventListener("change", () => {
    model.set("_log_scale", { ...model.get("_log_scale"), [key]: toggle.checked });
    model.save_changes();
  });
  const latest = span("wb-latest");
  latest.hidden = !showsLatest;
  const label = html("label", { class: "wb-muted" }, toggle, "log scale");
  const picture = svg("svg", { height, role: "img", "aria-label": `${name} by step` });
  const hint = `${name}: the arrow keys read its values`;
  const plot = focusable("wb-plot", hint, picture);
  const updateCursor = makeCursor(plot);
  let leastLeft = 52; // The margin only grows, so the axis does not twitch as its labels change.
  let [width, shown] = [lastWidth, null];
  // A card's width depends on its neighbours as well as on the view, so each chart watches its own.
  new ResizeObserver(() => {
    if (!plot.clientWidth || plot.clientWidth === width) return;
    width = lastWidth = plot.clientWidth;
    update(...shown);
  }).observe(plot);

  function update(chart, steps) {
    shown = [chart, steps];
    const lines = chart.lines.map(unpacked);
    toggle.disabled = lines.length > 0 && !chart.allows_log;
    toggle.checked = !toggle.disabled && (model.get("_log_scale")[key] ?? chart.prefers_log);
    label.title = toggle.disabled ? "A log scale needs positive values." : "";
    const value = (line) =>
      html("span", { style: lineStyle(line).style, title: line.label }, swatch(line, 16), line.latest);
    latest.replaceChildren(...(showsLatest ? lines.map(value) : []));
    const smoothing = chart.is_noisy ? model.get("_smoothing") : 0;
    const options = { steps, log: toggle.checked, smoothing, leastLeft, width };
    const frame = drawChart(picture, lines, options);
    leastLeft = Math.min(frame.left, 80);
    updateCursor(lines, frame);
  }
  return { element: makeCard("wb-chart", name, [latest, label], plot), update };
}

/** A logged figure, with a slider back through its earlier frames. */
function makeFigureCard({ name }, pictures) {
  const whose = span("wb-whose wb-muted");
  const when = span("wb-when wb-muted");
  const slider = html("input", { type: "range", min: 0, "aria-label": `Earlier ${name}` });
  const holder = div("wb-picture");
  let [frames, heldStep, wanted] = [[], null, null];

  async function show() {
    const index = heldStep === null ? frames.length - 1 : nearest(frames.map((f) => f.step), heldStep);
    Object.assign(slider, { max: frames.length - 1, value: index, disabled: frames.length < 2 });
    const frame = frames[index];
    if (!frame || frame.key === wanted) return;
    wanted = frame.key;
    const alt = `${name} at step ${stepText(frame.step)}`;
    const image = html("img", { src: pictures.get(frame.key), alt, decoding: "sync" });
    // The old picture stays until the new one is ready to be painted.
    if (holder.firstChild) await image.decode().catch(() => {});
    if (frame.key !== wanted) return;
    holder.replaceChildren(image);
    setText(when, `step ${stepText(frame.step)}`);
  }

  slider.addEventListener("input", () => {
    heldStep = slider.value === slider.max ? null : frames[slider.value].step;
    show();
  });
  function update(series) {
    frames = series.frames.filter((frame) => pictures.has(frame.key));
    setText(whose, series.run);
    show();
  }
  return { element: makeCard("wb-figure", name, [whose, when, slider], holder), update };
}

function makeStateSummary() {
  const text = focusable("wb-lines", "TrainState");
  // Lines are changed one by one, so the box keeps its position when it is scrolled.
  const updateLines = keyed(text, () => {
    const element = html("div");
    return { element, update: ({ line }) => setText(element, line.slice(2)) };
  });
  function update({ summary }) {
    const [, ...lines] = summary.split("\n");
    updateLines(lines.map((line, key) => ({ line, key })));
  }
  return { element: makeCard("wb-summary", "TrainState", [], text), update };
}

function makeProblem({ what, origin, location, code, operands, advice }) {
  const line = (kind, text) => (text ? [html("div", { class: kind }, text)] : []);
  const source = [
    ...line("wb-muted", location),
    ...line("wb-culprit", code),
    ...line("wb-muted", operands),
  ];
  const element = html(
    "div",
    { class: "wb-problem", role: "alert" },
    ...line("wb-title", what),
    ...line("wb-origin", origin),
    ...(source.length ? [div("wb-problem-source", ...source)] : []),
    ...line("wb-advice", advice),
  );
  return { element, update() {} };
}
