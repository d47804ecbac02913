// A line chart in SVG. A curve has a few hundred points at most, so each drawing starts afresh, and
// replaces the last one in a single step.

const DASHES = ["none", "7 3", "2 2", "8 3 2 3", "12 4", "4 4"];
const COLUMNS = ["step", "mean", "low", "high", "lowStep", "highStep"];
const [LABEL_HEIGHT, LETTER_WIDTH] = [12, 6.7];
/** A spike stands out from this many points on either side, by this many pixels. */
const [SPIKE_REACH, SPIKE_HEIGHT, MOST_SPIKES] = [8, 28, 3];

/** The colour of a run, or of a layer, whose `depth` runs from 0 to 1. */
function colorOf({ color, depth }) {
  if (depth === undefined) return `var(--wb-series-${color})`;
  const end = depth < 0.5 ? "first" : "last";
  const share = Math.abs(200 * depth - 100);
  return `color-mix(in oklab, var(--wb-layer-${end}) ${share}%, var(--wb-layer-middle))`;
}

const lineStyle = (line) => ({
  style: `color: ${colorOf(line)}`,
  "stroke-dasharray": DASHES[line.color ?? 0],
});

function swatch(line, width) {
  const stroke = svg("line", { class: "wb-swatch", x1: 0, x2: width, y1: 5, y2: 5, ...lineStyle(line) });
  return svg("svg", { width, height: 10 }, stroke);
}

/** A line with its bytes decoded into columns. If no steps were merged, low and high equal the mean. */
function unpacked(line) {
  const numbers = toFloat64(line.points);
  const count = numbers.length / (line.merged ? COLUMNS.length : 2);
  const sources = line.merged ? [0, 1, 2, 3, 4, 5] : [0, 1, 1, 1, 0, 0];
  const column = (index) => Array.from(numbers.subarray(index * count, (index + 1) * count));
  return { ...line, ...Object.fromEntries(COLUMNS.map((name, i) => [name, column(sources[i])])) };
}

/** An exponential moving average with decay `weight`. */
function smoothed(heights, weight) {
  let [total, mass] = [0, 0];
  return heights.map((height) => (total = weight * total + height) / (mass = weight * mass + 1));
}

/** The indices of the few `heights` that stand far above all those near them. */
function spikesIn(heights) {
  const spikes = [];
  for (let i = SPIKE_REACH; i < heights.length; i++) {
    let lead = Infinity;
    for (let j = i - SPIKE_REACH; j <= i + SPIKE_REACH && lead > SPIKE_HEIGHT; j++) {
      if (j !== i && j < heights.length) lead = Math.min(lead, heights[i] - heights[j]);
    }
    if (lead > SPIKE_HEIGHT) spikes.push({ i, lead });
  }
  return spikes
    .sort((a, b) => b.lead - a.lead)
    .slice(0, MOST_SPIKES)
    .map(({ i }) => i);
}

const rule = (kind, x1, x2, y1, y2) => svg("line", { class: kind, x1, x2, y1, y2 });

function drawAxes(frame, axis, [firstStep, lastStep]) {
  const { left, right, top, bottom, x, y } = frame;
  const parts = [svgText("", (left + right) / 2, bottom + 29, "middle", "step")];
  for (const tick of axis.ticks) {
    parts.push(rule("wb-grid", left, right, y(tick), y(tick)));
    parts.push(svgText("", left - 6, y(tick) + 4, "end", tickText(tick)));
  }
  const room = Math.max(60, 16 + LETTER_WIDTH * tickText(lastStep).length);
  for (const tick of linearTicks(firstStep, lastStep, Math.max(2, (right - left) / room), 1)) {
    parts.push(rule("wb-grid", x(tick), x(tick), top, bottom));
    parts.push(svgText("", x(tick), bottom + 15, "middle", tickText(tick)));
  }
  return parts;
}

/** A stem and a ring for each spike, which as part of a band would be only a hair wide. */
function drawSpikes({ x, y }, line, shown) {
  const sides = [
    [line.high, line.highStep, -1],
    [line.low, line.lowStep, 1],
  ];
  return sides.flatMap(([values, steps, sign]) =>
    spikesIn(values.map((value) => sign * y(value))).map((i) =>
      svg(
        "g",
        { class: "wb-spike", style: lineStyle(line).style, "data-step": steps[i] },
        rule("", x(line.step[i]), x(line.step[i]), shown[i], y(values[i])),
        svg("circle", { cx: x(line.step[i]), cy: y(values[i]), r: 3 }),
      ),
    ),
  );
}

/** The raw values stay visible under the smoothed line, so a spike is never hidden. */
function drawLine(frame, line, smoothing) {
  const { x, y, top, bottom } = frame;
  const pixels = (position) => Math.round(10 * position) / 10;
  const across = line.step.map((step) => `${pixels(x(step))},`);
  const through = (heights) => heights.map((height, i) => across[i] + pixels(height));
  const [{ style }, shown] = [lineStyle(line), smoothed(line.mean.map(y), smoothing)];
  const [under, over] = [[], []];
  if (line.merged) {
    const points = [...through(line.high.map(y)), ...through(line.low.map(y)).reverse()];
    under.push(svg("polygon", { class: "wb-band", points: points.join(" "), style }));
  } else if (smoothing) {
    const points = through(line.mean.map(y)).join(" ");
    under.push(svg("polyline", { class: "wb-unsmoothed", points, style }));
  }
  over.push(svg("polyline", { class: "wb-curve", points: through(shown).join(" "), ...lineStyle(line) }));
  if (under.length && line.depth === undefined) over.push(...drawSpikes(frame, line, shown));
  if (shown.length) {
    const tip = { cx: x(line.step.at(-1)), cy: shown.at(-1), r: 2.8 };
    over.push(svg("circle", { ...tip, fill: "currentColor", style }));
  }
  if (line.resumed_at !== null) {
    over.push(rule("wb-resumed", x(line.resumed_at), x(line.resumed_at), top, bottom));
  }
  if (line.nonfinite_step !== null) {
    over.push(rule("wb-break", x(line.nonfinite_step), x(line.nonfinite_step), top, bottom));
  }
  return { line, under, over, end: shown.at(-1) };
}

/** Each layer's name beside the end of its line, moved apart where names would overlap. */
function drawLayerNames({ x, top, bottom }, drawn) {
  const ended = drawn.filter(({ end }) => end !== undefined).sort((a, b) => a.end - b.end);
  const edge = 9 + Math.max(...ended.map(({ line }) => x(line.step.at(-1))));
  let lowest = top + 2 - LABEL_HEIGHT;
  return ended.map(({ line, end }, i) => {
    const last = bottom - 3 - (ended.length - 1 - i) * LABEL_HEIGHT;
    lowest = Math.min(Math.max(end, lowest + LABEL_HEIGHT), last);
    const attributes = { class: "wb-layer", x: edge, y: lowest + 4, style: lineStyle(line).style };
    return svg("text", attributes, line.tag);
  });
}

/** Draws `lines` into `picture`, and returns the frame: its edges, and its maps `x` and `y`. */
function drawChart(picture, lines, { steps, log, smoothing, leastLeft, width }) {
  const height = Number(picture.getAttribute("height"));
  const axis = valueAxis(lines, log);
  const longest = (texts) => LETTER_WIDTH * Math.max(0, ...texts.map((text) => text.length));
  const names = lines.flatMap((line) => line.tag ?? []);
  const left = Math.max(leastLeft, 16 + longest(axis.ticks.map(tickText)));
  const right = width - Math.max(24, 16 + longest(names), 6 + longest([tickText(steps[1])]) / 2);
  const [top, bottom] = [8, height - 34];
  const x = (step) => left + ((right - left) * (step - steps[0])) / (steps[1] - steps[0]);
  const y = (value) => bottom + (top - bottom) * axis.height(value);
  const frame = { left, right, top, bottom, width, x, y };

  const drawn = lines.map((line) => drawLine(frame, line, smoothing));
  picture.replaceChildren(
    ...drawAxes(frame, axis, steps),
    ...drawn.flatMap(({ under }) => under),
    ...drawn.flatMap(({ over }) => over),
    ...(names.length ? drawLayerNames(frame, drawn) : []),
  );
  return frame;
}
