// The tape view. Python sends the finished layout and every step; this shows one step at a time.

const PLAY_MILLISECONDS = 900;
const SMALLEST_SCALE = 0.8;
const ICONS = {
  first: "M3 3v8M11 3 6.5 7 11 11",
  back: "M9 3 4.5 7 9 11",
  play: "M4 2.5v9L11.5 7z",
  pause: "M4.5 3v8M9.5 3v8",
  next: "M5 3l4.5 4L5 11",
  last: "M11 3v8M3 3l4.5 4L3 11",
};

function drawEdge({ points }) {
  const [[startX, startY], [endX, endY]] = [points[0], points.at(-1)];
  let [x, y] = [startX, startY + 3];
  let d = `M${startX} ${startY}V${y}`;
  for (const [nextX, nextY] of [...points.slice(1, -1), [endX, endY - 6]]) {
    d += `C${x} ${(y + nextY) / 2} ${nextX} ${(y + nextY) / 2} ${nextX} ${nextY}`;
    [x, y] = [nextX, nextY];
  }
  const head = (name, x, y, back) =>
    svg("polygon", { class: name, points: `${x},${y} ${x - 4},${y + back} ${x + 4},${y + back}` });
  return svg(
    "g",
    { class: "wb-edge" },
    svg("path", { d: `${d}V${endY - 1}` }),
    head("wb-down", endX, endY, -7),
    head("wb-up", startX, startY - 1, 8),
  );
}

function drawNode(node, select) {
  const { width, height } = node;
  const value = svg("text", { class: "wb-value", x: 9, y: 30 });
  const adjoint = svg("text", { class: "wb-adjoint", x: width - 9, y: 30, "text-anchor": "end" });
  const box = svg(
    "g",
    {
      class: `wb-node wb-${node.kind}`,
      transform: `translate(${node.x} ${node.y})`,
      "data-name": node.name,
      role: "button",
      tabindex: 0,
      onclick: select,
      onkeydown: (event) => event.key === "Enter" && select(),
    },
    svg("title", {}, node.formula),
    svg("rect", { width, height, rx: node.kind === "input" ? 13 : 5 }),
    svg("text", { x: width / 2, y: 13, "text-anchor": "middle" }, node.label),
    value,
    adjoint,
  );
  return { box, value, adjoint };
}

function drawSource(lines) {
  const panel = html("div", { class: "wb-tape-source" });
  const rows = lines.map((line) => {
    if (line.after_gap) panel.append(html("div", { class: "wb-tape-place" }, line.place));
    const parts = [span("wb-muted", String(line.number)), span("", line.text)];
    return panel.appendChild(html("div", { class: "wb-tape-line" }, ...parts));
  });
  return { panel, rows };
}

/** Which nodes have values after a step, each adjoint so far, and which of those will grow. */
function stateAt({ nodes, steps }, position) {
  const [past, future] = [steps.slice(0, position + 1), steps.slice(position + 1)];
  const waiting = new Set(future.filter((s) => s.sweep === "forward").map((s) => s.node));
  const growing = new Set(future.flatMap((step) => step.terms.map((term) => term.node)));
  const adjoints = nodes.map((node) => (future.length ? "" : node.adjoint));
  for (const step of past) {
    if (step.sweep === "seed") adjoints[step.node] = nodes[step.node].adjoint;
    for (const term of step.terms) if (nodes[term.node].adjoint) adjoints[term.node] = term.after;
  }
  return { waiting, growing, adjoints };
}

const maths = (...parts) => html("div", { class: "wb-tape-maths" }, ...parts);
const bar = (node) => span("wb-bar", node.name);
const signed = (text) => (text.startsWith("-") ? `(${text})` : text);

function tellTerm(term, from, to) {
  if (to.kind === "fold") return [];
  const rule = from.kind === "fold" ? [] : [bar(from), ` · ∂${from.name}/∂${to.name}`];
  const product = term.factor ? `${from.adjoint} · ${signed(term.factor)} = ` : "";
  const sum = term.amount.startsWith("norm") ? "" : `${term.before} + ${signed(term.amount)} = `;
  const meeting = [span("wb-muted", "\n  paths meet: "), sum, span("wb-adjoint", term.after)];
  return maths(
    bar(to),
    " += ",
    ...rule,
    rule.length === 0 ? "" : term.amount.startsWith("norm") ? "\n  adds an array of " : "\n  = ",
    product,
    span("wb-adjoint", term.amount),
    ...(term.before ? meeting : []),
  );
}

/** What happens in a step, in words and numbers. */
function tell({ nodes, steps }, step) {
  const node = nodes[step.node];
  if (step.sweep === "start") {
    if (steps.length === 1) return ["There is nothing to step through."];
    return ["Press play, or step with the buttons or the arrow keys. Select a node to look inside it."];
  }
  if (step.sweep === "seed") {
    return [
      "The backward sweep starts at the result, whose derivative in itself is 1.",
      ...(node.adjoint ? [maths(bar(node), " = ", span("wb-adjoint", node.adjoint))] : []),
    ];
  }
  if (step.sweep === "backward") {
    const passes = node.kind === "fold" ? "pass their adjoints" : "passes its adjoint";
    const terms = step.terms.flatMap((term) => tellTerm(term, node, nodes[term.node]));
    return [`${node.name} ${passes} back, by the chain rule.`, ...terms];
  }
  if (node.kind === "fold") return [`${node.name} run, ${node.value}.`, maths(node.value_array)];
  const equals = `\n${" ".repeat(node.name.length)} = `;
  const numbers = step.numbers && equals + step.numbers;
  return [
    "An operator runs, and goes on the tape.",
    maths(node.formula, numbers, equals, span("wb-value", node.value)),
  ];
}

function describe(node, line) {
  const array = (kind, name, text) =>
    text ? [span(kind, name), html("div", { class: "wb-tape-array" }, text)] : [];
  const facts = [node.shape, line && `${line.place}, line ${line.number}`].filter(Boolean);
  return [
    html("div", { class: "wb-title" }, node.formula),
    html("div", { class: "wb-muted" }, facts.join(" · ")),
    ...array("wb-value", node.kind === "fold" ? "holds" : "value", node.value_array),
    ...array("wb-adjoint", "adjoint, after the whole sweep", node.adjoint_array),
  ];
}

function positionText(steps, position) {
  if (position === 0) return "Inputs";
  const forward = steps.filter((step) => step.sweep === "forward").length;
  if (position <= forward) return `Forward ${position} of ${forward}`;
  return `Backward ${position - forward} of ${steps.length - 1 - forward}`;
}

/** Scroll one panel to an element. scrollIntoView would move the notebook too. */
function reveal(panel, element) {
  if (!element) return;
  const [outer, inner] = [panel.getBoundingClientRect(), element.getBoundingClientRect()];
  const room = Math.min(80, outer.height / 4);
  if (inner.top < outer.top + room || inner.bottom > outer.bottom - room) {
    panel.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
  }
  if (inner.left < outer.left || inner.right > outer.right) {
    panel.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

function render({ model, el }) {
  const scene = model.get("_data");
  const { nodes, edges, steps, width, height } = scene;
  const last = steps.length - 1;
  let [position, selected, timer] = [0, null, null];

  const boxes = nodes.map((node, index) => drawNode(node, () => select(index)));
  const wires = edges.map(drawEdge);
  const wiring = svg("g", {}, ...wires);
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}` }, wiring);
  picture.append(...boxes.map(({ box }) => box));
  picture.style.maxWidth = `${width}px`;
  picture.style.minWidth = `${width * SMALLEST_SCALE}px`;
  const graph = html("div", { class: "wb-tape-graph" }, picture);
  const source = drawSource(scene.lines);
  const story = html("div", { class: "wb-tape-story", "aria-live": "polite" });
  const details = html("div", { class: "wb-tape-details" });
  const words = html("div", { class: "wb-tape-words" }, story, details);

  const button = (icon, label, onclick) =>
    html(
      "button",
      { title: label, "aria-label": label, onclick },
      svg("svg", { width: 14, height: 14 }, svg("path", { d: ICONS[icon] })),
    );
  const buttons = {
    first: button("first", "First step", () => go(0)),
    back: button("back", "Step back", () => go(position - 1)),
    play: button("play", "Play", togglePlay),
    next: button("next", "Next step", () => go(position + 1)),
    last: button("last", "Last step", () => go(last)),
  };
  const slider = html("input", { type: "range", min: 0, max: last, "aria-label": "Step" });
  slider.addEventListener("input", () => go(Number(slider.value)));
  const counter = span("wb-tape-position");

  const heading = [span("wb-title", scene.title), span("wb-muted", scene.summary)];
  const legend = html(
    "div",
    { class: "wb-tape-legend" },
    span("wb-value", "↓ value"),
    span("wb-adjoint", "↑ adjoint = ∂result/∂node"),
  );
  const side = html("div", { class: "wb-tape-side" }, source.panel, words, legend);
  const root = html(
    "div",
    // Without the last attribute JupyterLab takes the arrow keys and Enter for itself.
    { class: "wb-view wb-tape", tabindex: 0, onkeydown, "data-lm-suppress-shortcuts": true },
    html("div", { class: "wb-tape-controls" }, ...heading, ...Object.values(buttons), slider, counter),
    html("div", { class: "wb-tape-body" }, side, graph),
    ...scene.notes.map((note) => html("div", { class: "wb-note" }, note)),
  );

  function paint() {
    const step = steps[position];
    const { waiting, growing, adjoints } = stateAt(scene, position);
    const receiving = new Set(step.terms.map((term) => term.node));
    root.dataset.sweep = step.sweep;
    boxes.forEach(({ box, value, adjoint }, index) => {
      value.textContent = waiting.has(index) ? "" : `↓ ${nodes[index].value}`;
      adjoint.textContent = adjoints[index] && `↑ ${adjoints[index]}`;
      adjoint.classList.toggle("wb-partial", growing.has(index));
      box.classList.toggle("wb-waiting", waiting.has(index));
      box.classList.toggle("wb-broken", !nodes[index].finite && !waiting.has(index));
      box.classList.toggle("wb-receiving", receiving.has(index));
      box.classList.toggle("wb-current", index === step.node);
      box.classList.toggle("wb-selected", index === selected);
    });
    edges.forEach((edge, index) => {
      const carries = step.sweep === "forward" || receiving.has(edge.source);
      const current = edge.target === step.node && carries;
      wires[index].classList.toggle("wb-current", current);
      if (current) wiring.append(wires[index]); // On top of those that share its lane.
    });
    source.rows.forEach((row, index) => {
      row.classList.toggle("wb-current", index === nodes[step.node]?.line);
      row.classList.toggle("wb-selected", index === nodes[selected]?.line);
    });
    story.replaceChildren(...tell(scene, step));
    const node = nodes[selected];
    details.hidden = !node;
    details.replaceChildren(...(node ? describe(node, scene.lines[node.line]) : []));
    slider.value = position;
    counter.textContent = positionText(steps, position);
    for (const name of ["first", "back"]) buttons[name].ariaDisabled = position === 0;
    for (const name of ["next", "last"]) buttons[name].ariaDisabled = position === last;
  }

  function show(next) {
    position = Math.max(0, Math.min(last, next));
    paint();
    const index = steps[position].node ?? 0;
    reveal(graph, boxes[index]?.box);
    reveal(source.panel, source.rows[nodes[index]?.line]);
  }

  function go(next) {
    setPlaying(false);
    show(next);
  }

  function select(index) {
    selected = index === selected ? null : index;
    paint();
    reveal(source.panel, source.rows[nodes[selected]?.line]);
    words.scrollTop = selected === null ? 0 : story.offsetHeight;
  }

  function setPlaying(playing) {
    clearInterval(timer);
    timer = playing ? setInterval(advance, PLAY_MILLISECONDS) : null;
    buttons.play.title = buttons.play.ariaLabel = playing ? "Pause" : "Play";
    buttons.play.querySelector("path").setAttribute("d", playing ? ICONS.pause : ICONS.play);
  }

  function advance() {
    show(position + 1);
    if (position === last) setPlaying(false);
  }

  function togglePlay() {
    setPlaying(timer === null);
    if (timer !== null) position === last ? show(0) : advance();
  }

  function onkeydown(event) {
    const target = { ArrowLeft: position - 1, ArrowRight: position + 1, Home: 0, End: last };
    if (event.key in target) go(target[event.key]);
    else if (event.key === " " && event.target.tagName !== "BUTTON") togglePlay();
    else if (event.key === "Escape") event.target.blur();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  for (const control of [...Object.values(buttons), slider, counter]) control.hidden = last === 0;
  side.parentElement.hidden = nodes.length === 0;
  paint();
  el.append(root);
  return () => clearInterval(timer);
}

export default { render };
