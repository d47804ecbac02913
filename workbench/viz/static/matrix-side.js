// The panel beside a matrix: its spectrum, or the product that makes one row or column.

const CHART = { left: 52, top: 10, width: 268, height: 150, bottom: 24 };
const STRIP_HEIGHT = 26;

const paragraph = (kind, ...parts) => html("div", { class: `wb-matrix-words ${kind}` }, ...parts);

function drawSpectrumChart({ points, x_ticks, y_ticks, base }) {
  const { left, top, width, height, bottom } = CHART;
  const [toX, toY] = [(x) => x * width, (y) => (1 - y) * height];
  const few = points.length <= 40;
  const text = (x, y, anchor, words) =>
    svg("text", { class: "wb-index wb-small", x, y, "text-anchor": anchor }, words);
  const mark = ([x, y, sign, reading]) =>
    svg(
      "g",
      { class: `wb-spectrum-point wb-sign${sign}` },
      svg("title", {}, reading),
      ...(few ? [svg("path", { d: `M${toX(x)} ${toY(base)}V${toY(y)}` })] : []),
      svg("circle", { cx: toX(x), cy: toY(y), r: few ? 3.5 : 1.8 }),
    );
  const size = [left + width + 18, top + height + bottom];
  return svg(
    "svg",
    { viewBox: `${-left} ${-top} ${size.join(" ")}`, style: `width: ${size[0]}px` },
    svg("path", { class: "wb-grid", d: y_ticks.map(([y]) => `M0 ${toY(y)}H${width}`).join("") }),
    svg("path", { class: "wb-line", d: `M0 ${toY(base)}H${width}` }),
    ...y_ticks.map(([y, words]) => text(-6, toY(y), "end", words)),
    ...x_ticks.map(([x, words]) => text(toX(x), height + 14, "middle", words)),
    ...points.map(mark),
  );
}

function tellSpectrum({ chart, facts, note, deferred }, compute) {
  const fact = ([name, value]) => [span("wb-muted", name), span("", value)];
  return [
    ...(chart ? [drawSpectrumChart(chart)] : []),
    html("div", { class: "wb-matrix-facts" }, ...facts.flatMap(fact)),
    ...(note ? [paragraph("wb-muted", note)] : []),
    ...(deferred ? [html("button", { onclick: compute }, "Compute them")] : []),
    paragraph("wb-muted wb-matrix-hint", "Click left of a row to see the pullback that makes it, or above a column to see the pushforward."),
  ];
}

function drawStrip(strip, kind, style) {
  const { shades, readings, dividers, width } = strip;
  const length = shades.length * width;
  const zone = (reading, index) =>
    svg("rect", { class: "wb-zone", x: index * width, width, height: STRIP_HEIGHT }, svg("title", {}, reading));
  return svg(
    "svg",
    { class: kind, viewBox: `-1 -1 ${length + 2} ${STRIP_HEIGHT + 2}`, style: `width: ${length + 2}px` },
    drawCells(strip, shades.length, width, STRIP_HEIGHT, style),
    svg("path", { class: "wb-line", d: dividers.map((cell) => `M${cell * width} 0V${STRIP_HEIGHT}`).join("") }),
    ...readings.map(zone),
  );
}

function tellProduct(product, backward, style) {
  const { title, code, seed, seed_text, steps, result, verdict, matches } = product;
  const stage = (name, ...words) => paragraph("wb-matrix-stage", span("wb-title", name), " ", ...words);
  const step = ([formula, carried]) => [
    span(carried ? "" : "wb-muted", formula),
    span("wb-carried", carried),
  ];
  const way = backward ? "back, with each operator's adjoint" : "forward, with each operator's tangent";
  const sweep = [
    stage("Sweep", span("wb-muted", steps.length ? way : "no operator lies on its way")),
    html("div", { class: "wb-matrix-steps wb-code" }, ...steps.flatMap(step)),
  ];
  return [
    paragraph("wb-title", title),
    html("div", { class: "wb-matrix-call wb-code" }, code),
    stage("Seed", span("wb-muted", seed_text)),
    drawStrip(seed, "wb-matrix-seed", style),
    ...(result ? [...sweep, stage("Result"), drawStrip(result, "wb-matrix-result", style)] : []),
    paragraph(matches ? "wb-muted" : "wb-alarming", verdict),
  ];
}
