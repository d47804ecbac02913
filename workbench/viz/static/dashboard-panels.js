// The cards of the dashboard. Each is made once, and has `element` and `update`.

// A chart that is not on the page yet has no width. It is drawn anyway, so it never arrives empty.
let lastWidth = 480;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Keeps one part for each item in `parent`. A part that stays is never taken off the page. */
function keyed(parent, make) {
  const parts = new Map();
  return (items, ...more) => {
    for (const [key, part] of parts) {
      if (items.some((item) => item.key === key)) continue;
      part.element.remove();
      parts.delete(key);
    }
    items.forEach((item, place) => {
      if (!parts.has(item.key)) parts.set(item.key, make(item));
      const [{ element }, there] = [parts.get(item.key), parent.children[place] ?? null];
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
    html("div", { class: "wb-muted" }, `${word} ${valueText(values[i])} at ${stepText(steps[i])}`);
  const name = html("span", { style: pen(line).style }, line.label);
  return {
    main: html("div", {}, name, ` ${line.merged ? "mean " : ""}${valueText(line.mean[i])}`),
    extremes: [extreme("highest", line.high, line.highStep), extreme("lowest", line.low, line.lowStep)],
  };
}

/** A cursor that reads values off a chart. The pointer moves it, and so do the arrow keys. */
function makeCursor(plot) {
  const hair = html("div", { class: "wb-hair", hidden: "" });
  const tip = html("div", { class: "wb-tip", role: "status", hidden: "" });
  let [lines, frame, step] = [[], null, null];
  const steps = () => [...new Set(lines.flatMap((line) => line.step))].sort((a, b) => a - b);

  function moveTo(wanted) {
    const all = wanted === null ? [] : steps();
    step = all.length ? all[nearest(all, wanted)] : null;
    hair.hidden = tip.hidden = step === null;
    if (step === null) return;
    const x = frame.x(step);
    const reaches = (line) => frame.x(line.step[0]) - 4 <= x && x <= frame.x(line.step.at(-1)) + 4;
    const near = lines.filter(reaches);
    const rows = near.flatMap((line) => {
      const { main, extremes } = reading(line, step);
      return line.merged && near.length <= 2 ? [main, ...extremes] : [main];
    });
    const title = `${near.some((line) => line.merged) ? "around " : ""}step ${stepText(step)}`;
    tip.replaceChildren(html("div", { class: "wb-title" }, title), ...rows);
    hair.style.left = `${x}px`;
    const left = x < frame.width / 2 ? x + 10 : x - 10 - tip.offsetWidth;
    tip.style.left = `${Math.max(0, Math.min(left, frame.width - tip.offsetWidth))}px`;
  }

  plot.addEventListener("pointermove", (event) => {
    const pixels = event.clientX - plot.getBoundingClientRect().left - frame.x(0);
    moveTo(pixels / (frame.x(1) - frame.x(0)));
  });
  for (const kind of ["pointerleave", "blur"]) plot.addEventListener(kind, () => moveTo(null));
  plot.addEventListener("keydown", (event) => {
    const all = steps();
    const [here, last] = [step === null ? all.length : nearest(all, step), all.length - 1];
    const stride = event.shiftKey ? 10 : 1;
    const place = { ArrowLeft: here - stride, ArrowRight: here + stride, Home: 0, End: last };
    if (!(event.key in place)) return;
    moveTo(all[Math.max(0, Math.min(last, place[event.key]))] ?? null);
    event.preventDefault();
    event.stopPropagation();
  });
  plot.append(hair, tip);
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
  const heading = html("div", { class: "wb-card-heading" }, title, ...extras);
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
  let [width, measuredIn] = [0, null];

  function update(chart, steps, layout) {
    // Asking for a width makes the browser lay out the page, so it is done only after a change.
    if (layout !== measuredIn) width = lastWidth = plot.clientWidth || lastWidth;
    measuredIn = layout;
    const lines = chart.lines.map(unpacked);
    toggle.disabled = lines.length > 0 && !chart.allows_log;
    toggle.checked = !toggle.disabled && (model.get("_log_scale")[key] ?? chart.prefers_log);
    label.title = toggle.disabled ? "A log scale needs positive values." : "";
    const value = (line) =>
      html("span", { style: pen(line).style, title: line.label }, swatch(line, 16), line.latest);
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
function makeReel({ name }, pictures) {
  const whose = span("wb-whose wb-muted");
  const when = span("wb-when wb-muted");
  const slider = html("input", { type: "range", min: 0, "aria-label": `Earlier ${name}` });
  const holder = html("div", { class: "wb-picture" });
  let [frames, heldStep, wanted] = [[], null, null];

  async function show() {
    const place = heldStep === null ? frames.length - 1 : nearest(frames.map((f) => f.step), heldStep);
    Object.assign(slider, { max: frames.length - 1, value: place, disabled: frames.length < 2 });
    const frame = frames[place];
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
  function update(reel) {
    frames = reel.frames.filter((frame) => pictures.has(frame.key));
    setText(whose, reel.run);
    show();
  }
  return { element: makeCard("wb-reel", name, [whose, when, slider], holder), update };
}

function makeSummary() {
  const text = focusable("wb-lines", "TrainState");
  // Lines are changed one by one, so the box keeps its place when it is scrolled.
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

function makeProblem({ what, origin, place, code, operands, advice }) {
  const line = (kind, text) => (text ? [html("div", { class: kind }, text)] : []);
  const source = [
    ...line("wb-muted", place),
    ...line("wb-culprit", code),
    ...line("wb-muted", operands),
  ];
  const element = html(
    "div",
    { class: "wb-problem", role: "alert" },
    ...line("wb-title", what),
    ...line("wb-origin", origin),
    ...(source.length ? [html("div", { class: "wb-problem-source" }, ...source)] : []),
    ...line("wb-advice", advice),
  );
  return { element, update() {} };
}
