// Draws a region of a matrix. Python has chosen the cells, their shades and the positions of the
// labels.

const LEGEND_HEIGHT = 56;
const BAR_LENGTH = 180;

/** A map as Python sent it, with its bytes as numbers. */
function unpack(map, bytes) {
  const numbers = toFloat64(bytes);
  const count = numbers.length / map.arrays.length;
  const arrays = map.arrays.map((name, i) => [name, numbers.subarray(i * count, (i + 1) * count)]);
  return { ...map, ...Object.fromEntries(arrays) };
}

function shadeColor(shade, style, sparsity) {
  if (shade === style.nonfinite) return "var(--wb-ink)";
  if (shade === 0) return "var(--wb-paper)";
  if (sparsity) return "var(--wb-non-zero)";
  const share = style.faintest + ((1 - style.faintest) * (Math.abs(shade) - 1)) / (style.shades - 1);
  const hue = shade < 0 ? "--wb-negative" : "--wb-positive";
  return `color-mix(in srgb, var(${hue}) ${100 * share}%, var(--wb-paper))`;
}

/** A grid of cells, `across` to a row. Those of one shade are one path, which keeps the page light. */
function drawCells({ shades, texts }, across, width, height, style, sparsity = false) {
  const corner = (index) => [(index % across) * width, Math.floor(index / across) * height];
  const outlines = new Map();
  shades.forEach((shade, index) => {
    const box = `M${corner(index).join(" ")}h${width}v${height}h${-width}z`;
    if (shade) outlines.set(shade, (outlines.get(shade) ?? "") + box);
  });
  const paths = [...outlines].map(([shade, d]) =>
    svg("path", { d, "data-shade": shade, style: `fill: ${shadeColor(shade, style, sparsity)}` }),
  );
  const [right, bottom] = [across * width, (shades.length / across) * height];
  let grid = "";
  if (Math.min(width, height) >= 12) {
    for (let x = width; x < right; x += width) grid += `M${x} 0V${bottom}`;
    for (let y = height; y < bottom; y += height) grid += `M0 ${y}H${right}`;
  }
  const numbers = texts.flatMap((text, index) => {
    if (!text) return [];
    const [[x, y], shade] = [corner(index), shades[index]];
    const strong = Math.abs(shade) > 0.65 * style.shades || (sparsity && shade);
    const tone = strong ? "wb-on-color" : shade ? "" : "wb-index";
    return svg("text", { class: `wb-number ${tone}`, x: x + width / 2, y: y + height / 2 }, text);
  });
  return svg(
    "g",
    {},
    svg("g", { "shape-rendering": "crispEdges" }, ...paths, svg("path", { class: "wb-grid", d: grid })),
    ...numbers,
    svg("rect", { class: "wb-line", width: right, height: bottom }),
  );
}

function drawLabels({ rows, columns }, { leader, slant }) {
  const marks = (side, other, point) =>
    side.labels.map(({ start, stop, at }, number) => {
      const [out, inset] = [-side.bracket, Math.min(2, (stop - start) / 4)];
      const [a, b] = [start + inset, stop - inset];
      const lines = [
        [[out + 3, a], [out, a], [out, b], [out + 3, b]],
        [[out, (start + stop) / 2], [out - leader + 1, at]],
        ...(number ? [[[0, start], [other.length, start]]] : []),
      ];
      return svg("path", { class: "wb-line", d: lines.map((line) => `M${line.map(point).join("L")}`).join("") });
    });
  const columnName = ({ at, text: name }) => {
    const y = -columns.bracket - leader - (columns.slanted ? 4 : 8);
    if (!columns.slanted) return svgText("wb-column-name", at, y, "middle", name);
    return svgText("wb-column-name", at, y, "start", name, { transform: `rotate(${-slant} ${at} ${y})` });
  };
  return svg(
    "g",
    {},
    ...marks(rows, columns, ([x, y]) => `${x} ${y}`),
    ...marks(columns, rows, ([y, x]) => `${x} ${y}`),
    ...rows.ticks.map(([at, index]) => svgText("wb-index wb-small", -5, at, "end", index)),
    ...columns.ticks.map(([at, index]) => svgText("wb-index wb-small", at, -10, "middle", index)),
    ...rows.labels.map((label) => svgText("wb-row-name", -rows.bracket - leader - 3, label.at, "end", label.text)),
    ...columns.labels.map(columnName),
  );
}

function drawLegend(map, showing, style) {
  const legend = svg("g", { class: "wb-matrix-legend" });
  const swatches = showing === "sparsity" ? [[1, "not zero"], [0, "exactly zero"]] : [];
  let x = 0;
  if (showing !== "sparsity") {
    const shades = Array.from({ length: 2 * style.shades + 1 }, (_, index) => index - style.shades);
    legend.append(drawCells({ shades, texts: [] }, shades.length, BAR_LENGTH / shades.length, 10, style));
    ["start", "middle", "end"].forEach((anchor, place) => {
      legend.append(svgText("wb-index wb-small", (place * BAR_LENGTH) / 2, 21, anchor, map.scale[place]));
    });
    x = BAR_LENGTH + 16;
  }
  if (map.shades.includes(style.nonfinite)) {
    const words = map.texts.includes("×") ? "NaN (×) or inf" : "NaN or inf";
    swatches.push([style.nonfinite, showing === "differences" ? "not compared" : words]);
  }
  for (const [shade, words] of swatches) {
    legend.append(
      svg("rect", { class: "wb-line", x, width: 10, height: 10, style: `fill: ${shadeColor(shade, style, true)}` }),
      svg("text", { class: "wb-index wb-words", x: x + 15, y: 5 }, words),
    );
    x += 26 + 7 * words.length;
  }
  return legend;
}

/** The whole picture. Its origin is the corner of the cells. */
function drawHeatMap(map, showing, style) {
  const { rows, columns, left, top, right } = map.layout;
  const across = columns.edges.length - 1;
  const rowsEnd = Math.max(rows.length, rows.labels.at(-1).at + 8);
  const width = left + Math.max(columns.length + right, BAR_LENGTH + 140);
  const legend = drawLegend(map, showing, style);
  legend.setAttribute("transform", `translate(0 ${rowsEnd + 16})`);
  const rings = map.rings.map(([row, column, r]) =>
    svg("circle", {
      class: map.shades[row * across + column] === style.nonfinite ? "wb-ring wb-nonfinite" : "wb-ring",
      cx: (column + 0.5) * columns.cell,
      cy: (row + 0.5) * rows.cell,
      r,
    }),
  );
  const zone = (kind, x, y, width, height) => svg("rect", { class: `wb-zone wb-${kind}`, x, y, width, height });
  return svg(
    "svg",
    { viewBox: `${-left} ${-top} ${width} ${top + rowsEnd + LEGEND_HEIGHT}`, style: `width: ${width}px` },
    drawCells(map, across, columns.cell, rows.cell, style, showing === "sparsity"),
    drawLabels(map.layout, style),
    ...rings,
    legend,
    zone("cells", 0, 0, columns.length, rows.length),
    zone("rows", -left, 0, left, rows.length),
    zone("columns", 0, -top, columns.length, top),
  );
}

/** The cell of one side that holds an entry, or -1 if the entry is outside the window. */
function cellOf({ edges }, position) {
  return position >= edges.at(-1) ? -1 : edges.findLastIndex((edge) => edge <= position);
}

/** The index within its block of the element at a position. */
function indexAt({ shape, start }, position) {
  let rest = position - start;
  const index = shape.map(() => 0);
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    [index[axis], rest] = [rest % shape[axis], Math.floor(rest / shape[axis])];
  }
  return index;
}

/** An element as Python would write it. */
function nameAt(blocks, position) {
  const block = blocks.findLast(({ start }) => start <= position);
  return block.shape.length ? `${block.name}[${indexAt(block, position).join(", ")}]` : block.name;
}

/** The fewest digits that identify a number in its dtype. */
function exactText(value, dtype) {
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "inf");
  for (let digits = 1; dtype === "float32" && digits <= 9; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) return String(rounded);
  }
  return String(value);
}

/** The lines of a cell's tooltip. */
function cellTooltip(data, map, [row, column], canZoom) {
  const { rows, columns } = map.layout;
  const index = row * (columns.edges.length - 1) + column;
  const [top, bottom] = [nameAt(data.rows, map.rows[index]), nameAt(data.columns, map.columns[index])];
  const name = data.hessian ? `∂²${data.symbol}/∂${top} ∂${bottom}` : `∂${top}/∂${bottom}`;
  const { dtype } = data.columns.findLast((block) => block.start <= map.columns[index]);
  const number = (value, type) => span("wb-exact", exactText(value, type));
  const lines = map.estimate
    ? [
        div("wb-code", name, " = ", number(map.derivative[index], dtype)),
        div("wb-code", "finite differences: ", number(map.estimate[index])),
        div("wb-code", "difference: ", number(map.values[index])),
      ]
    : [div("wb-code", name, " = ", number(map.values[index], dtype))];
  const [height, width] = [rows.edges[row + 1] - rows.edges[row], columns.edges[column + 1] - columns.edges[column]];
  if (height * width > 1) {
    const value = map.values[index];
    const isRinged = map.rings.some((ring) => ring[0] === row && ring[1] === column);
    const which = value === 0 ? "as are all" : isRinged || Number.isNaN(value) ? "among" : "the largest of";
    lines.push(div("wb-muted", `${which} ${height} × ${width} entries here${canZoom ? "; drag to zoom in" : ""}`));
  }
  return lines;
}
