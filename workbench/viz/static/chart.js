// A line chart in SVG. A curve has a few hundred points at most, so each drawing starts afresh.

const CHART_HEIGHT = 230;
const DASHES = ["none", "7 3", "2 2", "8 3 2 3", "12 4", "4 4"];

// A chart that is not on the page yet has no width. It is drawn anyway, so it never arrives empty.
let lastWidth = 480;

const colorOf = (index) => `var(--wb-series-${index})`;
const pen = (index) => ({ style: `stroke: ${colorOf(index)}`, "stroke-dasharray": DASHES[index] });

function tickText(value) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(10));
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return rounded.toExponential().replace("+", "");
  return rounded.toLocaleString("en", { maximumFractionDigits: 12 });
}

/** About `count` round numbers from `low` to `high`, at least `finest` apart. */
function linearTicks(low, high, count, finest = 0) {
  const rough = Math.max(high / count - low / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap + 0);
}

function logTicks(low, high) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  if (to - from < 0.8) return linearTicks(low, high, 5).filter((tick) => tick > 0);
  if (to - from > 2.2) return linearTicks(from, to, 7, 1).map((power) => Number(`1e${power}`));
  return linearTicks(from - 1, to, 7, 1)
    .flatMap((power) => [1, 2, 5].map((digit) => Number(`${digit}e${power}`)))
    .filter((tick) => low <= tick && tick <= high);
}

/** The vertical axis: its ticks, and a map from a value to a height between 0 and 1. */
function valueAxis(lines, log) {
  const all = lines.flatMap((line) => [...line.low, ...line.mean, ...line.high]);
  const values = log ? all.filter((value) => value > 0) : all;
  if (!values.length) return { ticks: [], height: () => 0 };
  const [forth, back] = log ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  const [least, most] = [forth(Math.min(...values)), forth(Math.max(...values))];
  const margin = most / 20 - least / 20 || Math.abs(most) / 20 || 0.5;
  const [low, high] = [least - margin, most + margin];
  const finite = (value) => Math.max(-Number.MAX_VALUE, Math.min(Number.MAX_VALUE, back(value)));
  return {
    ticks: log
      ? logTicks(finite(low) || Number.MIN_VALUE, finite(high))
      : linearTicks(finite(low), finite(high), 6),
    // On a log scale 0 lies on the floor.
    height: (value) => Math.max(0, (forth(value) - low) / (high - low)) || 0,
  };
}

function drawChart(picture, { lines }, [firstStep, lastStep], log) {
  const width = (lastWidth = picture.getBoundingClientRect().width || lastWidth);
  const axis = valueAxis(lines, log);
  const labels = axis.ticks.map(tickText);
  const left = 12 + 7 * Math.max(5, ...labels.map((label) => label.length));
  const [right, top, bottom] = [width - 26, 8, CHART_HEIGHT - 34];
  const x = (step) => left + ((right - left) * (step - firstStep)) / (lastStep - firstStep);
  const y = (value) => bottom + (top - bottom) * axis.height(value);
  const rule = (kind, x1, x2, y1, y2) => svg("line", { class: kind, x1, x2, y1, y2 });
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);

  const parts = [label("step", (left + right) / 2, CHART_HEIGHT - 4, "middle")];
  axis.ticks.forEach((tick, index) => {
    parts.push(rule("wb-grid", left, right, y(tick), y(tick)));
    parts.push(label(labels[index], left - 6, y(tick) + 4, "end"));
  });
  for (const tick of linearTicks(firstStep, lastStep, Math.max(2, (right - left) / 60), 1)) {
    parts.push(rule("wb-grid", x(tick), x(tick), top, bottom));
    parts.push(label(tickText(tick), x(tick), bottom + 15, "middle"));
  }
  for (const line of lines) {
    const through = (values) =>
      values.map((value, index) => `${x(line.step[index]).toFixed(1)},${y(value).toFixed(1)}`);
    const style = `color: ${colorOf(line.color)}`;
    if (line.merged) {
      const points = [...through(line.high), ...through(line.low).reverse()].join(" ");
      parts.push(svg("polygon", { class: "wb-band", points, style }));
    }
    const points = through(line.mean).join(" ");
    parts.push(svg("polyline", { class: "wb-curve", points, ...pen(line.color) }));
    if (line.step.length) {
      const tip = { cx: x(line.step.at(-1)), cy: y(line.mean.at(-1)) };
      parts.push(svg("circle", { ...tip, r: 3, fill: "currentColor", style }));
    }
    if (line.broken_at !== null) {
      parts.push(rule("wb-break", x(line.broken_at), x(line.broken_at), top, bottom));
    }
  }
  picture.replaceChildren(...parts);
}
