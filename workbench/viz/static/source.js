// The source view. A line on either side marks the lines on the other that belong to it.

const HINT = "Point at a line on either side, or use the arrow keys.";

/** Line numbers in short, as in "lines 3–5, 9". */
function lineRanges(numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  const texts = runs.map(([first, last]) => (first === last ? first : `${first}–${last}`));
  return `line${numbers.length > 1 ? "s" : ""} ${texts.slice(0, 8).join(", ")}${texts.length > 8 ? ", …" : ""}`;
}

/** Scroll to the first row, and to as many of the later ones as fit. */
function revealMost(panel, rows) {
  const [outer, top] = [panel.getBoundingClientRect(), rows[0].getBoundingClientRect().top];
  const bottoms = rows.map((row) => row.getBoundingClientRect().bottom);
  const bottom = Math.max(top, ...bottoms.filter((y) => y - top < outer.height));
  if (top < outer.top || bottom > outer.bottom) panel.scrollTop += (top + bottom - outer.top - outer.bottom) / 2;
}

/** One side. `links[i]` has the positions on the other side that belong to line i. */
function makeSide(label, lines, links) {
  const panel = html("div", { class: "wb-source", role: "group", "aria-label": label, tabindex: -1 });
  const rows = drawListing(panel, lines);
  rows.forEach((row, i) => {
    row.style.setProperty("--wb-indent", `${lines[i].text.search(/\S|$/) + 4}ch`);
    row.classList.toggle("wb-linked", links[i].length > 0);
    row.classList.toggle("wb-comment", /^\s*#/.test(lines[i].text));
    row.classList.toggle("wb-backward", Boolean(lines[i].is_backward));
  });
  const linked = [...links.keys()].filter((i) => links[i].length);
  return { lines, links, panel, rows, linked, element: div("wb-written-side", div("wb-written-label", label), panel) };
}

function render({ model, el }) {
  const { title, listing, written, note } = model.get("_data");
  const results = listing.map(() => []);
  written.forEach((line, i) => line.origins.forEach((origin) => results[origin].push(i)));
  const sides = [makeSide("Your code", listing, results), makeSide("As NumPy", written, written.map((line) => line.origins))];
  if (!listing.length) sides[0].panel.append(div("wb-source-location", "No line of yours computes anything, or Python did not keep its text."));

  const status = html("div", { class: "wb-note", role: "status" }, HINT);
  const key = (className, text) => span(`wb-written-key ${className}`, text);
  const legend = written.some((line) => line.is_backward) ? [key("", "forward"), key("wb-backward", "backward")] : [];
  const root = viewRoot(
    "wb-written",
    div("wb-header", span("wb-title", title), ...legend),
    div("wb-written-sides", ...sides.map((side) => side.element)),
    status,
    ...(note ? [div("wb-note", note)] : []),
  );

  let current = null;
  let marked = [];
  function point(side, index) {
    if (index === undefined || (current?.side === side && current.index === index)) return;
    current = { side, index };
    const [here, there] = [sides[side], sides[1 - side]];
    const others = here.links[index];
    marked.forEach((row) => row.classList.remove("wb-current", "wb-pointed"));
    marked = [here.rows[index], ...others.map((i) => there.rows[i])];
    marked.forEach((row) => row.classList.add("wb-current"));
    marked[0].classList.add("wb-pointed");
    revealMost(there.panel, marked.slice(1));
    const [own, theirs] = [here.lines[index].number, lineRanges(others.map((i) => there.lines[i].number).sort((a, b) => a - b))];
    const words = side ? `Line ${own} of the module comes from your ${theirs}` : `Your line ${own} becomes ${theirs} of the module`;
    status.replaceChildren(`${words}.`, span("wb-written-spoken", ` ${here.lines[index].text.trim()}`));
  }

  function moveTo(side, index) {
    point(side, index);
    reveal(sides[side].panel, sides[side].rows[index], 20);
  }

  function step(by) {
    const side = current?.side ?? 0;
    const { linked } = sides[side];
    const from = current ? linked.indexOf(current.index) : -1;
    moveTo(side, linked[clamp(from + by, 0, linked.length - 1)]);
  }

  function cross(side) {
    if (!current) moveTo(side, sides[side].linked[0]);
    else if (current.side !== side) moveTo(side, sides[current.side].links[current.index][0]);
  }

  // Not pointerenter, which also comes when the keys scroll a line under a pointer at rest.
  sides.forEach(({ rows, linked }, side) => {
    for (const i of linked) for (const type of ["pointermove", "pointerdown"]) rows[i].addEventListener(type, () => point(side, i));
  });
  onKeys(root, (stride) => ({
    ArrowDown: () => step(stride),
    ArrowUp: () => step(-stride),
    Home: () => step(-Infinity),
    End: () => step(Infinity),
    ArrowLeft: () => cross(0),
    ArrowRight: () => cross(1),
    PageDown: () => sides[1].panel.scrollBy(0, 0.9 * sides[1].panel.clientHeight),
    PageUp: () => sides[1].panel.scrollBy(0, -0.9 * sides[1].panel.clientHeight),
  }));
  el.append(root);
}

export default { render };
