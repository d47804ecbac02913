// The parts of the nested view: the tree, the source, one operator's cards, and the pairings.

const LEVEL_COLORS = 8;

/** Give an element the colour of a level, as --wb-accent. Level 0 is NumPy. */
function withLevelColor(level, element) {
  const name = level ? `--wb-level-${(level - 1) % LEVEL_COLORS}` : "--wb-muted";
  element.style.setProperty("--wb-accent", `var(${name})`);
  return element;
}

const badge = (level) => withLevelColor(level, span("wb-badge", String(level)));
const repeats = (count) => (count > 1 ? [span("wb-nested-times", `×${grouped(count)}`)] : []);

/** The lines that tie a row to its parent: one cell for each depth above it. */
function guides(levels, index) {
  const goesOn = (depth) =>
    levels.slice(index + 1).find((row) => row.depth <= depth)?.depth === depth;
  const { depth } = levels[index];
  return Array.from({ length: depth }, (_, at) =>
    span(`wb-nested-guide${goesOn(at + 1) ? " wb-through" : ""}${at + 1 === depth ? " wb-elbow" : ""}`),
  );
}

function drawLevel(levels, index, choose) {
  const row = levels[index];
  const stem = span(`wb-nested-stem${levels[index + 1]?.depth > row.depth ? " wb-through" : ""}`);
  stem.append(badge(row.number));
  const facts = div(
    "wb-nested-facts",
    div("", span("wb-nested-name", row.title), ...repeats(row.runs), " ", span("wb-nested-role", row.role)),
    span("wb-nested-mode", row.mode),
    span("wb-muted", String(row.line_number ?? "")),
    span("wb-nested-count", grouped(row.operators)),
  );
  if (row.switch) {
    const kind = row.is_switched ? "wb-switched" : "";
    facts.append(div(`wb-nested-switch ${kind}`, html("b", {}, row.switch), ` ${row.reason}`));
  }
  const attributes = { class: "wb-nested-level", "data-level": row.number, onclick: choose };
  return withLevelColor(row.number, html("div", attributes, ...guides(levels, index), stem, facts));
}

function drawTree({ levels, operators }, chooseLevel) {
  const plain = (className, ...cells) => div(className, div("wb-nested-facts", ...cells.map((x) => span("", x))));
  const numpyRow = plain("wb-nested-numpy", "NumPy", "", "", grouped(operators));
  numpyRow.dataset.level = 0;
  return [
    plain("wb-nested-columns", "level", "mode", "line", "operators"),
    ...levels.map((row, index) => drawLevel(levels, index, () => chooseLevel(row.number))),
    numpyRow,
  ];
}

/** The listing, with the followed expression marked and each level beside the line that calls it. */
function drawSource(panel, { lines, levels }, path, chooseLine) {
  const rows = drawListing(panel, lines, (line, index) => {
    const letters = [...line.text]; // Python counts code points.
    const [start, stop] = (index === path?.line && path.columns) || [0, 0];
    const part = (from, to) => letters.slice(from, to).join("");
    const marked = stop ? [part(0, start), html("mark", {}, part(start, stop)), part(stop)] : [line.text];
    const called = levels.filter((row) => row.line === index).slice(0, 6);
    return [span("wb-source-text", ...marked), ...called.map((level) => badge(level.number))];
  });
  rows.forEach((row, index) => row.addEventListener("click", () => chooseLine(index)));
  rows[path?.line]?.classList.add("wb-current");
}

function inGrid(element, row, rows, from, to) {
  element.style.gridArea = `${row + 2} / ${from} / span ${rows} / ${to}`;
  return element;
}

/** A formula that breaks, if it must, after its equals sign. */
function drawFormula(text) {
  const [, head, tail] = text.match(/^(rule of |.*? = |)(.*)$/s);
  return span("", head, span("wb-nested-whole", tail));
}

/** Lane n is grid column 2n + 1. The columns between lanes hold the arrows. */
function drawOperatorPath({ lanes, headings, cards, rows, is_truncated }, chooseCard, opener) {
  const grid = div("wb-nested-grid");
  // With many lanes there is no room to repeat what the lane's head or the card before says.
  const crowded = lanes.length > 4;
  grid.style.gridTemplateColumns = lanes.map(() => "auto").join(crowded ? " 18px " : " 26px ");
  grid.style.maxWidth = `${Math.max(2, lanes.length) * 340}px`;
  grid.append(inGrid(div("wb-nested-lanes"), -1, 1, 1, -1));
  lanes.forEach((levels, lane) => {
    const names = levels.map(([number, mode]) =>
      number ? withLevelColor(number, span("", badge(number), levels.length > (crowded ? 1 : 3) ? "" : mode)) : span("", "NumPy"),
    );
    grid.append(inGrid(div("wb-nested-lane", ...names), -1, 1, 2 * lane + 1, "span 1"));
  });
  for (const { text, level, row } of headings) {
    grid.append(inGrid(withLevelColor(level, div("wb-nested-heading", text)), row, 1, 1, -1));
  }
  const boxes = cards.map((card, index) => {
    const before = cards[card.parent];
    const repeated = crowded && before?.formula === card.formula && before.rows === card.rows;
    const numbered = card.level && (!crowded || lanes[card.lane].length !== 1);
    const formula = [...(numbered ? [badge(card.level)] : []), ...(repeated ? [] : [drawFormula(card.formula)])];
    if (card.is_implicit) formula.push(...opener());
    const box = html(
      "div",
      { class: "wb-nested-card", "data-level": card.level, onclick: () => chooseCard(index) },
      div("", div("wb-nested-formula", ...formula), div("wb-nested-adds", card.note, ...repeats(card.times))),
    );
    if (card.parent !== null) {
      const arrow = div(`wb-nested-arrow${card.replayed ? " wb-replayed" : ""}`);
      grid.append(inGrid(arrow, card.row, 1, 2 * before.lane + 2, 2 * card.lane + 1));
    }
    return grid.appendChild(inGrid(withLevelColor(card.level, box), card.row, card.rows, 2 * card.lane + 1, "span 1"));
  });
  if (is_truncated) {
    grid.append(inGrid(div("wb-muted", "More steps follow, which were not recorded."), rows, 1, 1, -1));
  }
  return { grid, boxes };
}

/** The names that no card of an operator defines. `follow` goes to the card that computes one. */
function drawDefinitions({ definitions, legend }, follow) {
  const rows = definitions.map(({ name, text, meaning, operator }) => {
    const label = `Go to where ${name} is computed`;
    const link = { class: "wb-nested-link", title: label, "aria-label": label, onclick: () => follow(operator, name) };
    return div(
      "wb-nested-definition",
      span("wb-nested-named", text),
      span("wb-muted", meaning, " ", ...(operator === null ? [] : [html("button", link, "go there")])),
    );
  });
  return [span("wb-title", "where"), div("wb-nested-names", ...rows, div("wb-muted wb-nested-legend", legend))];
}

const SIDE_BY_SIDE = 4;

function drawPairings({ title, verdict, pairings }) {
  const starts = pairings.flatMap((_, at) => (at % SIDE_BY_SIDE ? [] : [at]));
  return div(
    "wb-nested-pairings",
    div("wb-nested-caption", span("wb-title", title), span("wb-muted", verdict)),
    ...starts.map((at) => drawSideBySide(pairings.slice(at, at + SIDE_BY_SIDE))),
  );
}

function drawSideBySide(pairings) {
  const row = (name, cell) =>
    html("tr", {}, html("th", { scope: "row" }, name), ...pairings.map((each) => html("td", {}, ...cell(each))));
  const measured = (at) => (pairing) => {
    if (pairing.error) return [];
    const { text, share } = pairing.measures[at];
    const bar = span("");
    bar.style.width = `${100 * share}%`;
    return [div("wb-nested-measure", span("", text), span("wb-nested-bar", bar))];
  };
  const heads = pairings.map(({ name, code }) =>
    html("th", { scope: "col", "data-name": name }, name, div("wb-nested-code", code)),
  );
  const result = ({ result, error }) => [
    error ? div("wb-nested-error", error) : div("wb-nested-result", result.join("\n")),
  ];
  const measures = pairings.find((each) => !each.error)?.measures ?? [];
  return html(
    "table",
    {},
    html("tr", {}, html("th"), ...heads),
    row("result", result),
    ...measures.map(({ name }, at) => row(name, measured(at))),
  );
}
