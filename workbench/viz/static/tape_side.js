// The panel beside the tape's graph: the source, the step in words and numbers, the selected node.

/** Each line is a block of its own, so that a long one wraps with an indent. */
function drawMaths(pieces) {
  const lines = [html("div")];
  for (const piece of pieces) {
    const [style, text] = typeof piece === "string" ? [null, piece] : piece;
    if (text.startsWith("\n")) lines.push(html("div"));
    const words = text.replace(/^\n/, "");
    lines.at(-1).append(style ? span(`wb-${style}`, words) : words);
  }
  return html("div", { class: "wb-tape-maths" }, ...lines);
}

function drawDetails(node, line) {
  const facts = [node.facts, line && `${line.place}, line ${line.number}`].filter(Boolean);
  return [
    html("div", { class: "wb-title" }, node.title),
    html("div", { class: "wb-muted" }, facts.join(" · ")),
    ...node.arrays.flatMap(([style, heading, numbers]) => [
      span(`wb-${style}`, heading),
      html("div", { class: "wb-tape-array" }, numbers),
    ]),
  ];
}

function makeSide() {
  const source = html("div", { class: "wb-tape-source" });
  const story = html("div", { class: "wb-tape-story", "aria-live": "polite" });
  const details = html("div", { class: "wb-tape-details" });
  const words = html("div", { class: "wb-tape-words" }, story, details);
  let [scene, rows] = [null, []];

  function show(next) {
    const { scrollTop } = source;
    scene = next;
    source.replaceChildren();
    rows = scene.lines.map((line, index) => {
      const isNew = line.place !== scene.lines[index - 1]?.place;
      if (line.after_gap) source.append(html("div", { class: "wb-tape-place" }, isNew ? line.place : ""));
      const parts = [span("wb-muted", String(line.number)), span("", line.text)];
      return source.appendChild(html("div", { class: "wb-tape-line" }, ...parts));
    });
    source.scrollTop = scrollTop;
  }

  function paint(position, selected) {
    const [step, node] = [scene.steps[position], scene.nodes[selected]];
    rows.forEach((row, index) => {
      row.classList.toggle("wb-current", index === scene.nodes[step.node]?.line);
      row.classList.toggle("wb-selected", index === node?.line);
    });
    story.replaceChildren(step.words, ...step.maths.map(drawMaths));
    details.hidden = !node;
    details.replaceChildren(...(node ? drawDetails(node, scene.lines[node.line]) : []));
  }

  /** Bring a node's line into view, with its details or else the story. */
  function turnTo(index, toDetails) {
    reveal(source, rows[scene.nodes[index]?.line]);
    words.scrollTop = toDetails ? story.offsetHeight : 0;
  }

  return { element: html("div", { class: "wb-tape-side" }, source, words), show, paint, turnTo };
}
