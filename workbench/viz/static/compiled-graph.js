// A graph of the compiled view as SVG. Python has set every position.

// These agree with _compiled/graphs.py.
const [BOX_HEIGHT, BOX_PADDING] = [24, 8];
const badgeWidth = (number) => Math.max(16, 5 + 7 * String(number).length);

/** The style that gives an element its kernel's colour. The number always stands beside it. */
const kernelColor = (number) => `--wb-accent: var(--wb-series-${(number - 1) % 6})`;

function drawEdge(points) {
  const [endX, endY] = points.at(-1);
  const d = curveThrough([...points.slice(0, -1), [endX, endY - 4]]);
  const head = svg("polygon", { points: `${endX},${endY} ${endX - 3},${endY - 5} ${endX + 3},${endY - 5}` });
  return svg("g", { class: "wb-compiled-edge" }, svg("path", { d }), head);
}

function drawBox(box, about, onclick) {
  const [[number], y] = [box.kernels, BOX_HEIGHT / 2];
  const parts = [svg("rect", { width: box.width, height: BOX_HEIGHT, rx: box.kind === "input" ? y : 5 })];
  let x = BOX_PADDING;
  if (number) {
    const width = badgeWidth(number);
    const label = svg("text", { x: 4 + width / 2, y }, String(number));
    parts.push(svg("g", { class: "wb-compiled-mark" }, svg("rect", { x: 4, y: 4, width, height: 16, rx: 4 }), label));
    x += width + 2;
  }
  parts.push(svg("text", { class: "wb-compiled-formula", x, y }, box.text));
  if (box.tag) parts.push(svg("text", { class: "wb-compiled-tag", x: box.width - BOX_PADDING, y }, box.tag));
  const attributes = {
    class: `wb-compiled-box wb-${number ? "in-kernel" : box.kind}`,
    "data-tag": box.tag,
    style: number ? kernelColor(number) : "",
    transform: `translate(${box.x} ${box.y})`,
    onclick,
  };
  return svg("g", attributes, svg("title", {}, about), ...parts);
}

/** A pane of pictures, and its boxes, each with its element. */
function drawPictures(pictures, describe, choose) {
  const drawn = [];
  const parts = pictures.flatMap(({ caption, width, height, boxes, edges }) => {
    const own = boxes.map((box) => [box, drawBox(box, describe(box), () => choose(box))]);
    drawn.push(...own);
    const style = `width: ${width}px`;
    const attributes = { class: edges.length ? "" : "wb-listed", viewBox: `0 0 ${width} ${height}`, style };
    const picture = svg("svg", attributes, ...edges.map(drawEdge), ...own.map(([, element]) => element));
    return [...(caption ? [div("wb-compiled-caption", caption)] : []), ...(own.length ? [picture] : [])];
  });
  const width = Math.max(...pictures.map((picture) => picture.width));
  return { pane: div("wb-compiled-graph", ...parts), drawn, width };
}
