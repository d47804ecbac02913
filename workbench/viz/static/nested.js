// The nested view. Python sends every path and every operator's cards; this shows one at a time.

const hint = (count) => `↓ ↑ step through ${count === 1 ? "the card" : `all ${count} cards`}. ← → choose another operator.`;

function render({ model, el }) {
  const { title, paths, comparison } = model.get("_data");
  let [path, operator, card] = [null, 0, -1];
  let [chips, boxes] = [[], []];

  const tabs = paths.map(({ name }, index) => html("button", { onclick: () => showPath(index) }, name));
  const tabRow = div("wb-nested-tabs", ...(tabs.length > 1 ? tabs : []));
  const firstPairing = paths.findIndex(({ name }) => comparison?.pairings.some((x) => x.name === name));
  tabs[firstPairing]?.before(span("wb-muted", "second derivative:"));
  const summary = span("wb-muted");
  const tree = div("wb-nested-tree");
  const source = div("wb-source");
  const notes = div("wb-nested-notes");
  const operators = div("wb-nested-operators");
  const way = div("wb-nested-way");
  const story = html("div", { class: "wb-nested-story", "aria-live": "polite" });
  const stepper = (label, sign, by) =>
    html("button", { title: label, "aria-label": label, onclick: () => showCard(card + by) }, sign);
  const [back, next] = [stepper("Step back", "↑", -1), stepper("Next step", "↓", 1)];
  const following = div(
    "wb-nested-following",
    div("wb-nested-choice", span("wb-title", "Follow"), operators),
    way,
    div("wb-nested-steps", back, next, story),
  );
  const pairings = comparison ? [drawPairings(comparison)] : [];
  const root = viewRoot(
    "wb-nested",
    div("wb-header", span("wb-title", title), summary, tabRow),
    div("wb-nested-overview", tree, source),
    notes,
    following,
    ...pairings,
  );

  function showPath(index, start) {
    const label = path?.journeys[operator]?.label;
    const line = path?.journeys[operator]?.line_number;
    path = paths[index];
    const { journeys } = path;
    tabs.forEach((tab, at) => (tab.ariaPressed = at === index));
    for (const head of root.querySelectorAll("th[data-name]")) {
      head.classList.toggle("wb-current", head.dataset.name === path.name);
    }
    summary.textContent = path.summary;
    tree.replaceChildren(...drawTree(path, (number) => cycle((x) => x.cards.some((c) => c.level === number))));
    notes.replaceChildren(...path.notes.map((note) => div("wb-note", note)));
    chips = journeys.map(({ label, level, times }, at) =>
      tinted(level, html("button", { tabindex: -1, onclick: () => showOperator(at) }, label, ...repeats(times))),
    );
    const startsLevel = (at) => journeys[at].level && journeys[at].level !== journeys[at - 1]?.level;
    operators.replaceChildren(
      ...chips.map((chip, at) => (startsLevel(at) ? span("", badge(journeys[at].level), chip) : chip)),
    );
    following.hidden = journeys.length === 0;
    // Stay with the same operator, so that two paths can be compared on it.
    const same = journeys.findIndex((each) => each.label === label && each.line_number === line);
    showOperator(start ?? (same < 0 ? path.start : same));
  }

  function showOperator(index) {
    operator = clamp(index, 0, path.journeys.length - 1);
    const journey = path.journeys[operator];
    chips.forEach((chip, at) => (chip.ariaPressed = at === operator));
    drawSource(source, path, journey, (line) => cycle((each) => each.line === line));
    boxes = [];
    if (journey) {
      const drawn = drawJourney(journey, (at) => showCard(at === card ? -1 : at));
      boxes = drawn.boxes;
      tinted(journey.level, source);
      way.replaceChildren(drawn.grid);
      way.scrollTo(0, 0);
    }
    showCard(-1);
    revealOperator();
    model.set("_shown", [paths.indexOf(path), operator]);
    model.save_changes();
  }

  function revealOperator() {
    reveal(operators, chips[operator]);
    reveal(source, source.querySelector(".wb-current"));
  }

  function showCard(index) {
    card = clamp(index, -1, boxes.length - 1);
    const shown = path.journeys[operator]?.cards[card];
    boxes.forEach((box, at) => {
      box.classList.toggle("wb-current", at === card);
      box.classList.toggle("wb-waiting", card >= 0 && at > card);
    });
    for (const row of tree.children) {
      row.classList.toggle("wb-current", shown !== undefined && row.dataset.level === String(shown.level));
    }
    story.replaceChildren(
      ...(shown
        ? [span("wb-muted", `${card + 1} of ${boxes.length}`), span("", shown.story)]
        : [span("wb-muted", hint(boxes.length)), span("wb-muted wb-nested-legend", path.journeys[operator]?.legend ?? "")]),
    );
    back.ariaDisabled = card < 0;
    next.ariaDisabled = card === boxes.length - 1;
    reveal(way, boxes[card], 30);
  }

  /** Follow the next operator that passes a test, going round. */
  function cycle(test) {
    const found = path.journeys.flatMap((journey, at) => (test(journey) ? [at] : []));
    if (found.length) showOperator(found.find((at) => at > operator) ?? found[0]);
  }

  onKeys(root, () => ({
    ArrowLeft: () => showOperator(operator - 1),
    ArrowRight: () => showOperator(operator + 1),
    ArrowUp: () => showCard(card - 1),
    ArrowDown: () => showCard(card + 1),
    Home: () => showCard(-1),
    End: () => showCard(boxes.length - 1),
  }));

  showPath(...model.get("_shown"));
  el.append(root);
  // Nothing can be scrolled to until the page has given the view a size.
  const sizing = new ResizeObserver(revealOperator);
  sizing.observe(source);
  return () => sizing.disconnect();
}

export default { render };
