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
  return div("wb-tape-maths", ...lines);
}

function drawDetails(node, line) {
  const facts = [node.facts, line && `${line.location}, line ${line.number}`].filter(Boolean);
  return [
    div("wb-title", node.title),
    div("wb-muted", facts.join(" · ")),
    ...node.arrays.flatMap(([style, heading, numbers]) => [
      span(`wb-${style}`, heading),
      div("wb-tape-array", numbers),
    ]),
  ];
}

function makePanel() {
  const source = div("wb-source");
  const stepText = html("div", { class: "wb-tape-step", "aria-live": "polite" });
  const details = div("wb-tape-details");
  const words = div("wb-tape-words", stepText, details);
  let [scene, rows] = [null, []];

  function show(next) {
    const { scrollTop } = source;
    scene = next;
    rows = drawListing(source, scene.lines);
    source.scrollTop = scrollTop;
  }

  function paint(position, selected) {
    const [step, node] = [scene.steps[position], scene.nodes[selected]];
    rows.forEach((row, index) => {
      row.classList.toggle("wb-current", index === scene.nodes[step.node]?.line);
      row.classList.toggle("wb-selected", index === node?.line);
    });
    stepText.replaceChildren(step.description, ...step.maths.map(drawMaths));
    details.hidden = !node;
    details.replaceChildren(...(node ? drawDetails(node, scene.lines[node.line]) : []));
  }

  /** Bring a node's line into view, with its details or else the step's text. */
  function showNode(index, toDetails) {
    reveal(source, rows[scene.nodes[index]?.line], 80);
    words.scrollTop = toDetails ? stepText.offsetHeight : 0;
  }

  return { element: div("wb-tape-side", source, words), show, paint, showNode };
}
