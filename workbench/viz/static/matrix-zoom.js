// Makes the heat map of a region when there is no Python to ask, from a matrix that the page holds.
// It follows _matrix/axis.py, layout.py and heat_map.py, and a browser test compares the two.

const [MOST_CELLS, MOST_NAMES, MOST_RINGS, SIDE, PAD] = [125, 20, 24, 500, 12];
const [CHAR_WIDTH, TICK_CHAR_WIDTH] = [7.25, 6.65];

const total = (numbers) => numbers.reduce((a, b) => a + b, 0);
const steps = (start, stop, step) => Array.from({ length: Math.ceil((stop - start) / step) }, (_, i) => start + i * step);
const within = (parts, [first, stop]) => parts.filter((part) => part.stop > first && part.start < stop);

async function inflate({ bytes, dtype }) {
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new (dtype === "float32" ? Float32Array : Float64Array)(await new Response(stream).arrayBuffer());
}

function cellEdges(blocks, [first, stop]) {
  const starts = blocks.length > MOST_CELLS / 2 ? [first] : blocks.map((block) => Math.max(block.start, first));
  const cut = (step) => starts.flatMap((start, i) => steps(start, starts[i + 1] ?? stop, step));
  let step = Math.ceil((stop - first) / MOST_CELLS);
  while (cut(step).length > MOST_CELLS) step += 1 + Math.floor(step / 50);
  return [...cut(step), stop];
}

/** Set each label's `at` near the middle of its bracket, so that none overlap. */
function placeLabels({ labels, length }, sizeOf) {
  const sizes = labels.map(sizeOf);
  const offsets = sizes.map((size, i) => total(sizes.slice(0, i)) + size / 2);
  const slack = labels.map(({ start, stop }, i) => (start + stop) / 2 - offsets[i]);
  labels.forEach((label, i) => {
    const halfway = (Math.max(...slack.slice(0, i + 1)) + Math.min(...slack.slice(i))) / 2;
    label.at = offsets[i] + clamp(halfway, 0, Math.max(0, length - total(sizes)));
  });
}

function axisLayout(everyBlock, names, window, isColumns) {
  const blocks = within(everyBlock, window);
  const edges = cellEdges(blocks, window);
  const cell = Math.min(isColumns ? 76 : 52, Math.floor(SIDE / (edges.length - 1)));
  const length = cell * (edges.length - 1);
  const pixel = (position) => {
    const i = cellOf({ edges }, Math.max(position, window[0]));
    return i < 0 ? length : cell * (i + Math.max(0, position - edges[i]) / (edges[i + 1] - edges[i]));
  };
  const areFew = blocks.length <= MOST_NAMES;
  const labels = within(areFew ? names.leaves : names.groups, window).map((name) => ({
    ...name,
    start: pixel(name.start),
    stop: pixel(name.stop),
  }));
  const [ticks, perEntry] = [[], length / (window[1] - window[0])];
  let free = -Infinity;
  for (const block of blocks.filter(({ shape }) => areFew && shape.length)) {
    const [first, stop] = [Math.max(block.start, window[0]), Math.min(block.stop, window[1])];
    const room = isColumns ? String(block.shape.map((n) => n - 1)).length * TICK_CHAR_WIDTH + 6 : 13;
    if (perEntry < room && perEntry * (stop - first) < length / 2) continue;
    const stride = block.shape[0] > 1 ? (block.stop - block.start) / block.shape[0] : 1;
    const round = steps(0, 12, 1).flatMap((power) => [1, 2, 5].map((lead) => stride * lead * 10 ** power));
    const step = perEntry >= room ? 1 : round.find((each) => each * perEntry >= room + 18);
    for (const position of steps(block.start + step * Math.ceil((first - block.start) / step), stop, step)) {
      const at = pixel(position + 0.5);
      if (at - room / 2 < free - 1e-6) continue;
      ticks.push([at, String(indexAt(block, position))]);
      free = at + room / 2;
    }
  }
  return { edges, cell, length, labels, ticks };
}

function matrixLayout(data, region) {
  const { leader, slant } = data.style;
  const [rows, columns] = ["rows", "columns"].map((side, i) => axisLayout(data[side], data.names[side], region[i], i));
  placeLabels(rows, () => 16);
  rows.bracket = 8 + Math.max(0, ...rows.ticks.map(([, text]) => text.length * TICK_CHAR_WIDTH + 4));
  const widest = ({ labels }) => Math.max(...labels.map((label) => label.width));

  placeLabels(columns, (label) => label.width + 12);
  columns.bracket = columns.ticks.length ? 22 : 8;
  columns.slanted = columns.labels.length > 1 && columns.labels.some(({ start, stop, at }) => at < start || at > stop);
  const [sine, cosine] = [Math.sin, Math.cos].map((f) => f((slant * Math.PI) / 180));
  if (columns.slanted) placeLabels(columns, () => 15 / sine);
  const ends = [
    ...columns.labels.map(({ at, width }) => at + (columns.slanted ? width * cosine + 4 : width / 2)),
    ...columns.ticks.map(([at, text]) => at + (text.length * TICK_CHAR_WIDTH) / 2),
  ];
  const [left, top, right] = [
    rows.bracket + leader + 4 + widest(rows),
    columns.bracket + leader + (columns.slanted ? widest(columns) * sine + 10 : 14),
    Math.max(0, Math.max(...ends) - columns.length),
  ].map((room) => Math.ceil(room) + PAD);
  return { rows, columns, left, top, right };
}

function shortText(value, digits) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return exactText(value);
  if (10 ** digits - 0.5 <= size && size < 99999.5) return value.toFixed(0);
  const [mantissa, exponent] = value.toExponential(digits - 1).split("e").map(Number);
  return exponent < -4 || exponent >= digits ? `${mantissa}e${exponent}` : String(Number(value.toPrecision(digits)));
}

function cellTexts(values, width, height) {
  for (const digits of Math.min(width, height) >= 18 ? [4, 3, 2, 1] : []) {
    const texts = values.map((value) => shortText(value, digits));
    if (texts.every((text) => text.length * CHAR_WIDTH + 4.5 <= width)) return texts;
  }
  if (Math.min(width, height) < 10 || values.every(Number.isFinite)) return [];
  return values.map((value) => (Number.isNaN(value) ? "×" : Number.isFinite(value) ? "" : "∞"));
}

/** For each cell, the position in `matrix` of a NaN if it covers one, or else of its largest magnitude. */
function maxPool(matrix, across, { rows, columns }) {
  const spans = ({ edges }) => edges.slice(1).map((stop, i) => [edges[i], stop]);
  return spans(rows).flatMap(([top, bottom]) =>
    spans(columns).map(([left, right]) => {
      let best = top * across + left;
      for (let row = top; row < bottom; row++) {
        for (let at = row * across + left; at < row * across + right; at++) {
          if (Number.isNaN(matrix[at])) return at;
          if (Math.abs(matrix[at]) > Math.abs(matrix[best])) best = at;
        }
      }
      return best;
    }),
  );
}

/** The map of a region, as `unpack` gives one. `arrays` has the matrix as `values`, and any others for tooltips. */
function regionMap(data, region, { limit, scale, ringed }, arrays) {
  const [layout, across] = [matrixLayout(data, region), data.columns.at(-1).stop];
  const { rows, columns } = layout;
  const entries = maxPool(arrays.values, across, layout);
  const cells = new Map();
  for (const [row, column] of Math.min(rows.cell, columns.cell) < 10 ? ringed : []) {
    const cell = [cellOf(rows, row), cellOf(columns, column)];
    if (Math.min(...cell) < 0) continue;
    const index = cell[0] * (columns.edges.length - 1) + cell[1];
    if (Number.isFinite(arrays.values[entries[index]])) entries[index] = row * across + column;
    cells.set(index, cell);
  }
  const rings = [...cells.values()].map((cell) => [...cell, cells.size > MOST_RINGS ? 4 : 8]);
  const picked = Object.fromEntries(Object.entries(arrays).map(([name, array]) => [name, entries.map((at) => array[at])]));
  const { shades: most, nonfinite } = data.style;
  const shade = (value) => Math.sign(value) * clamp(Math.ceil((Math.abs(value) / (limit || 1)) * most), 1, most);
  const pool = [rows, columns].map(({ edges }) => Math.max(...edges.slice(1).map((edge, i) => edge - edges[i])));
  const notes = [
    Math.max(...pool) > 1 && data.style.pooling.replace("{}", pool.map(grouped).join(" × ")),
    rings.length && data.style.ringing,
  ];
  return {
    ...picked,
    layout,
    scale,
    rings,
    rows: entries.map((at) => Math.floor(at / across)),
    columns: entries.map((at) => at % across),
    shades: picked.values.map((value) => (Number.isFinite(value) ? shade(value) : nonfinite)),
    texts: cellTexts(picked.values, columns.cell, rows.cell),
    note: notes.filter(Boolean).join(" "),
  };
}

/**
 * The pictures that the page can zoom into by itself: those that were saved with it, or else the values of a matrix
 * with one entry to a cell. Each is a function from a region to an answer like the kernel's.
 */
function heldPictures(data, saved, whole) {
  const answering = (picture, read) => {
    let arrays;
    return async (region) => ({ ...picture, map: regionMap(data, region, picture, await (arrays ??= read())) });
  };
  const held = {};
  if (whole.values.length === data.rows.at(-1).stop * data.columns.at(-1).stop) {
    held.values = answering(whole, () => ({ values: whole.values }));
  }
  for (const [name, picture] of Object.entries(saved?.pictures ?? {})) {
    const read = ([key, packed]) => inflate(packed).then((array) => [key, array]);
    held[name] = answering(picture, () => Promise.all(Object.entries(picture.arrays).map(read)).then(Object.fromEntries));
  }
  return held;
}
