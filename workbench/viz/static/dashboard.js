// The dashboard. Each message holds all there is to draw. Charts and their switches stay in place
// from one message to the next, so a click or the keyboard's focus is never lost.

function speedText(speed) {
  if (speed === null) return "";
  const digits = Number(speed.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 4 });
  return `${digits} steps/s`;
}

function drawRun(run) {
  const swatch = svg("line", { class: "wb-curve", x1: 0, x2: 26, y1: 5, y2: 5, ...pen(run.color) });
  return html(
    "div",
    { class: "wb-run" },
    svg("svg", { width: 26, height: 10 }, swatch),
    span("wb-title", run.name),
    html("span", { class: "wb-status", "data-status": run.status }, run.status),
    span("wb-progress", run.progress),
    span("wb-speed wb-muted", speedText(run.speed)),
  );
}

function makePanel(name, model) {
  const toggle = html("input", { type: "checkbox" });
  toggle.addEventListener("change", () => {
    const others = model.get("_log_scale").filter((other) => other !== name);
    model.set("_log_scale", toggle.checked ? [...others, name] : others);
    model.save_changes();
  });
  const latest = span("wb-latest");
  const label = html("label", { class: "wb-muted" }, toggle, "log scale");
  const picture = svg("svg", { height: CHART_HEIGHT, role: "img", "aria-label": `${name} by step` });
  const heading = html("div", { class: "wb-chart-heading" }, span("wb-title", name), latest, label);
  const element = html("div", { class: "wb-chart", "data-name": name }, heading, picture);

  function update(chart, steps) {
    toggle.disabled = !chart.allows_log;
    toggle.checked = chart.allows_log && model.get("_log_scale").includes(name);
    label.title = chart.allows_log ? "" : "A log scale needs positive values.";
    const value = (line) =>
      html("span", { style: `color: ${colorOf(line.color)}`, title: line.run }, line.latest);
    latest.replaceChildren(...chart.lines.map(value));
    drawChart(picture, chart, steps, toggle.checked);
  }
  return { element, update };
}

function render({ model, el }) {
  const runs = html("div", { class: "wb-runs" });
  const charts = html("div", { class: "wb-charts" });
  const remarks = html("div");
  const root = html(
    "div",
    { class: "wb-view wb-dashboard", "data-lm-suppress-shortcuts": true },
    runs,
    charts,
    remarks,
  );
  let panels = new Map();
  let [frame, shownRemarks] = [null, null];

  function paint() {
    frame = null;
    const data = model.get("_data");
    const waiting = span("wb-muted", "Waiting for the first step");
    runs.replaceChildren(...data.runs.map(drawRun), ...(data.charts.length ? [] : [waiting]));

    const names = data.charts.map((chart) => chart.name);
    if (JSON.stringify(names) !== JSON.stringify([...panels.keys()])) {
      panels = new Map(names.map((name) => [name, panels.get(name) ?? makePanel(name, model)]));
      charts.replaceChildren(...[...panels.values()].map((panel) => panel.element));
    }
    for (const chart of data.charts) panels.get(chart.name).update(chart, data.steps);

    if (shownRemarks !== (shownRemarks = JSON.stringify([data.problems, data.notes]))) {
      remarks.replaceChildren(
        ...data.problems.map((text) => html("div", { class: "wb-note wb-problem" }, text)),
        ...data.notes.map((text) => html("div", { class: "wb-note" }, text)),
      );
    }
  }

  const paintSoon = () => (frame ??= requestAnimationFrame(paint));
  const resizing = new ResizeObserver(paint);
  model.on("change:_data", paintSoon);
  model.on("change:_log_scale", paintSoon);
  el.append(root);
  paint();
  resizing.observe(runs);
  return () => {
    resizing.disconnect();
    cancelAnimationFrame(frame);
    model.off("change:_data", paintSoon);
    model.off("change:_log_scale", paintSoon);
  };
}

export default { render };
