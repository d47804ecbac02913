// The tape's graph as SVG. Python has set every position; this draws it, and highlights one step.

// These agree with _tape/data.py and _tape/group_layout.py.
const [BOX_PADDING, SIGN_WIDTH, HEADING_HEIGHT, SMALL_CHAR_WIDTH] = [9, 18, 24, 6.65];
const DERIVATIVE_SIGNS = { reverse: "↑", forward: "⇣" };

/** Attributes that make a piece of SVG a button, for the mouse and the keyboard. */
function pressable(label, act) {
  const press = (event) => {
    event.stopPropagation();
    act();
  };
  const onkeydown = (event) => event.key === "Enter" && press(event);
  return { role: "button", tabindex: 0, "aria-label": label, onclick: press, onkeydown };
}

function drawSign(x, y, opens) {
  return svg(
    "g",
    { class: "wb-sign", transform: `translate(${x} ${y})` },
    svg("rect", { x: -7, y: -7, width: 14, height: 14, rx: 3 }),
    svg("path", { d: opens ? "M-4 0h8M0 -4v8" : "M-4 0h8" }),
  );
}

function drawFrame(frame, setOpen) {
  const { width, height, label, key } = frame;
  const middle = HEADING_HEIGHT / 2;
  const heading = svg(
    "g",
    { class: "wb-heading", "data-group": key, ...pressable(`Collapse ${label}`, () => setOpen(key, false)) },
    svg("rect", { class: "wb-target", width: SIGN_WIDTH + 12 + label.length * SMALL_CHAR_WIDTH, height: HEADING_HEIGHT }),
    drawSign(13, middle, false),
    svg("text", { x: SIGN_WIDTH + 7, y: middle }, label),
  );
  const kind = frame.recomputed ? "wb-frame wb-recomputed" : "wb-frame";
  const outline = svg("rect", { width, height, rx: 7 });
  return svg("g", { class: kind, transform: `translate(${frame.x} ${frame.y})` }, outline, heading);
}

function drawEdge({ points }) {
  const [[startX, startY], [endX, endY]] = [points[0], points.at(-1)];
  const d = curveThrough([...points.slice(0, -1), [endX, endY - 6]]);
  const head = (name, x, y, back) =>
    svg("polygon", { class: name, points: `${x},${y} ${x - 4},${y + back} ${x + 4},${y + back}` });
  return svg(
    "g",
    { class: "wb-edge" },
    svg("path", { d: `${d}V${endY - 1}` }),
    head("wb-down", endX, endY, -7),
    head("wb-up", startX, startY, 9),
  );
}

function drawTag(text, right, width) {
  return svg(
    "g",
    { class: text === "recomputed" ? "wb-tag" : "wb-tag wb-first" },
    svg("rect", { x: right - width, y: 5, width, height: 16, rx: 8 }),
    svg("text", { x: right - width / 2, y: 13, "text-anchor": "middle" }, text),
  );
}

function drawNode(node, select, setOpen) {
  const { width, height, name } = node;
  const [isGroup, right] = [node.kind === "group", width - BOX_PADDING];
  const tagWidth = node.tag ? Math.round(node.tag.length * SMALL_CHAR_WIDTH + 10) : 0;
  const middle = (width + SIGN_WIDTH * isGroup - tagWidth) / 2;
  const card = { class: "wb-card", width, height, rx: node.kind.startsWith("input") ? 13 : 5 };
  const value = svg("text", { class: "wb-value", x: BOX_PADDING, y: 30 });
  const derivative = svg("text", { class: "wb-derivative", x: right, y: 30, "text-anchor": "end" });
  const box = svg(
    "g",
    {
      class: `wb-node wb-${node.kind}${node.dropped ? " wb-dropped" : ""}`,
      transform: `translate(${node.x} ${node.y})`,
      "data-name": name,
      ...pressable(node.title, select),
    },
    svg("title", {}, node.title),
    ...(isGroup ? [svg("rect", { ...card, x: 3, y: 3 })] : []),
    svg("rect", card),
    svg("text", { class: "wb-label", x: middle, y: 13, "text-anchor": "middle" }, node.label),
    value,
    derivative,
  );
  if (node.tag) box.append(drawTag(node.tag, right + 4, tagWidth));
  if (isGroup) {
    const open = () => setOpen(name, true);
    const attributes = { class: "wb-opener", "data-group": name, ...pressable(`Expand ${node.title}`, open) };
    box.append(svg("g", attributes, drawSign(14, 13, true)));
    box.addEventListener("dblclick", open);
  }
  return { box, value, derivative };
}

/** After a step: which nodes have values, each derivative so far, and which of those will grow. */
function stateAt({ nodes, steps }, position) {
  const [past, future] = [steps.slice(0, position + 1), steps.slice(position + 1)];
  const values = nodes.map(() => "waiting");
  const derivatives = nodes.map(() => "");
  for (const step of past) {
    for (const node of step.computed) values[node] = "known";
    for (const node of step.discarded) values[node] = "dropped";
    for (const [node, text] of step.derivatives) derivatives[node] = text;
  }
  const growing = new Set(future.flatMap((step) => step.derivatives.map(([node]) => node)));
  return { values, growing, derivatives: future.length ? derivatives : nodes.map((n) => n.derivative) };
}

/** `select(index)` and `setOpen(key, open)` are called when the user clicks. */
function drawGraph(scene, select, setOpen) {
  const { nodes, edges, steps } = scene;
  const boxes = nodes.map((node, index) => drawNode(node, () => select(index), setOpen));
  const edgeElements = edges.map(drawEdge);
  const edgeLayer = svg("g", {}, ...edgeElements);
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${scene.width} ${scene.height}` },
    ...scene.frames.map((frame) => drawFrame(frame, setOpen)),
    edgeLayer,
    ...boxes.map(({ box }) => box),
  );

  function paint(position, selected) {
    const step = steps[position];
    const { values, growing, derivatives } = stateAt(scene, position);
    const isCheckpointStep = step.sweep === "drop" || step.sweep === "recompute";
    const current = isCheckpointStep ? [...step.discarded, ...step.computed] : [step.node];
    boxes.forEach(({ box, value, derivative }, index) => {
      const texts = { known: `↓ ${nodes[index].value}`, dropped: "discarded", waiting: "" };
      value.textContent = texts[values[index]];
      derivative.textContent = derivatives[index] && `${DERIVATIVE_SIGNS[scene.mode]} ${derivatives[index]}`;
      derivative.classList.toggle("wb-partial", growing.has(index));
      box.classList.toggle("wb-waiting", values[index] !== "known");
      box.classList.toggle("wb-nonfinite", !nodes[index].finite && values[index] === "known");
      box.classList.toggle("wb-receiving", step.sweep === "backward" && step.neighbours.includes(index));
      box.classList.toggle("wb-current", current.includes(index));
      box.classList.toggle("wb-selected", index === selected);
    });
    edges.forEach((edge, index) => {
      const carries = edge.target === step.node && step.neighbours.includes(edge.source);
      edgeElements[index].classList.toggle("wb-current", carries);
      if (carries) edgeLayer.append(edgeElements[index]); // On top of those that share its lane.
    });
  }

  return { picture, boxes: boxes.map(({ box }) => box), paint };
}
