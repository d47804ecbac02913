// The axes of a chart: round numbers to mark, their texts, and where a value falls.

function tickText(value) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(10));
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return rounded.toExponential().replace("+", "");
  return grouped(rounded);
}

const valueText = (value) => tickText(Math.abs(value) < 1e308 ? Number(value.toPrecision(4)) : value);
const stepText = (step) => grouped(Math.round(step));

/** About `count` round numbers from `low` to `high`, at least `finest` apart. */
function linearTicks(low, high, count, finest = 0) {
  const rough = Math.max(high / count - low / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  const length = Math.min(Math.floor(high / gap) - first + 1, 50);
  return Array.from({ length }, (_, i) => (first + i) * gap + 0);
}

function logTicks(low, high) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  if (to - from < 0.8) return linearTicks(low, high, 6).filter((tick) => tick > 0);
  if (to - from > 3) return linearTicks(from, to, 8, 1).map((power) => Number(`1e${power}`));
  const digits = to - from > 2 ? [1, 3] : [1, 2, 5];
  return linearTicks(from - 1, to, 7, 1)
    .flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)))
    .filter((tick) => low <= tick && tick <= high);
}

/** The vertical axis: its ticks, and a map from a value to a height between 0 and 1. */
function valueAxis(lines, log) {
  let [smallest, largest] = [Infinity, -Infinity];
  for (const values of lines.flatMap((line) => [line.low, line.mean, line.high])) {
    for (const value of values) {
      if (log && value <= 0) continue;
      if (value < smallest) smallest = value;
      if (value > largest) largest = value;
    }
  }
  if (smallest > largest) return { ticks: [], height: () => 0 };
  const [toScale, fromScale] = log ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  const [least, most] = [toScale(smallest), toScale(largest)];
  const isFlat = most / 2 - least / 2 <= Math.abs(most) * 1e-9;
  const margin = isFlat ? (log ? 0.5 : Math.abs(most) / 4 || 0.5) : most / 20 - least / 20;
  const finite = (value) => clamp(value, -Number.MAX_VALUE, Number.MAX_VALUE);
  const [low, high] = [finite(least - margin), finite(most + margin)];
  return {
    ticks: log
      ? logTicks(fromScale(low) || Number.MIN_VALUE, finite(fromScale(high)))
      : linearTicks(low, high, 6),
    // On a log scale, 0 is drawn at the bottom.
    height: (value) => Math.max(0, (toScale(value) / 2 - low / 2) / (high / 2 - low / 2)) || 0,
  };
}
