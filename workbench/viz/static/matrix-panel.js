// The panel beside a matrix: its spectrum, or the product that makes one row or column.

const CHART = { left: 52, top: 10, width: 240, height: 150, bottom: 24 };
const VECTOR_HEIGHT = 26;

const paragraph = (kind, ...parts) => div(`wb-matrix-words ${kind}`, ...parts);

function drawSpectrumChart({ points, x_ticks, y_ticks, base }) {
  const { left, top, width, height, bottom } = CHART;
  const [toX, toY] = [(x) => x * width, (y) => (1 - y) * height];
  const few = points.length <= 40;
  const text = (...rest) => svgText("wb-index wb-small", ...rest);
  const mark = ([x, y, sign, tooltip]) =>
    svg(
      "g",
      { class: `wb-spectrum-point wb-sign${sign}` },
      svg("title", {}, tooltip),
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

function drawSpectrum({ chart, facts, note, deferred }, compute) {
  const fact = ([name, value]) => [span("wb-muted", name), span("", value)];
  return [
    ...(chart ? [drawSpectrumChart(chart)] : []),
    div("wb-matrix-facts", ...facts.flatMap(fact)),
    ...(note ? [paragraph("wb-muted", note)] : []),
    ...(deferred ? [needsPython(html("button", { onclick: compute }, "Compute them"))] : []),
    paragraph("wb-muted wb-matrix-hint", "Click left of a row to see the pullback that makes it, or above a column to see the pushforward."),
  ];
}

function drawVector(vector, kind, style) {
  const { shades, tooltips, dividers, width } = vector;
  const length = shades.length * width;
  const zone = (tooltip, index) =>
    svg("rect", { class: "wb-zone", x: index * width, width, height: VECTOR_HEIGHT }, svg("title", {}, tooltip));
  return svg(
    "svg",
    { class: kind, viewBox: `-1 -1 ${length + 2} ${VECTOR_HEIGHT + 2}`, style: `width: ${length + 2}px` },
    drawCells(vector, shades.length, width, VECTOR_HEIGHT, style),
    svg("path", { class: "wb-line", d: dividers.map((cell) => `M${cell * width} 0V${VECTOR_HEIGHT}`).join("") }),
    ...tooltips.map(zone),
  );
}

function drawProduct(product, backward, style) {
  const { title, code, seed, seed_text, operators, result, verdict, matches } = product;
  const section = (name, ...words) => paragraph("wb-matrix-stage", span("wb-title", name), " ", ...words);
  const step = ([formula, derivative]) => [
    span(derivative ? "" : "wb-muted", formula),
    span("wb-derivative", derivative),
  ];
  const way = backward ? "backward, with each operator's adjoint" : "forward, with each operator's tangent";
  const sweep = [
    section("Sweep", span("wb-muted", operators.length ? way : "the seed reaches no operator")),
    div("wb-matrix-operators wb-code", ...operators.flatMap(step)),
  ];
  return [
    paragraph("wb-title", title),
    div("wb-matrix-call wb-code", code),
    section("Seed", span("wb-muted", seed_text)),
    drawVector(seed, "wb-matrix-seed", style),
    ...(result ? [...sweep, section("Result"), drawVector(result, "wb-matrix-result", style)] : []),
    paragraph(matches ? "wb-muted" : "wb-alarming", verdict),
  ];
}
