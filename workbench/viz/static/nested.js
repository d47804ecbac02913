// The nested view. Python sends the cards of every operator in every variant of the call; this
// shows one at a time.

const hint = (count) => `↓ ↑ step through ${count === 1 ? "the card" : `all ${count} cards`}. ← → choose another operator.`;

/** The same for an operator in every variant, though the names of its operands may differ. */
const placeOf = (path) => path && JSON.stringify([path.line_number, path.columns, path.op]);

function render({ model, el, signal }) {
  // Nothing here asks Python, so there is nothing to say when it is gone.
  watchKernel({ model, el, signal }, "");
  const { title, variants, comparison, compared, orders } = model.get("_data");
  let [variant, position, operator, card] = [null, 0, 0, -1];
  let [operatorButtons, boxes] = [[], []];

  const tabs = variants.map(({ name }, index) => html("button", { onclick: () => showVariant(index) }, name));
  const tabRow = div("wb-nested-tabs", ...(tabs.length > 1 ? tabs : []));
  const firstPairing = variants.findIndex(({ name }) => comparison?.pairings.some((x) => x.name === name));
  tabs[firstPairing]?.before(span("wb-muted", `${compared}:`));
  const summary = span("wb-muted");
  const tree = div("wb-nested-tree");
  const source = div("wb-source");
  const notes = div("wb-nested-notes");
  const operators = div("wb-nested-operators");
  const cardPane = div("wb-nested-cards");
  const names = div("wb-nested-where");
  const explanation = html("div", { class: "wb-nested-explanation", "aria-live": "polite" });
  const stepper = (label, sign, by) =>
    html("button", { title: label, "aria-label": label, onclick: () => showCard(card + by) }, sign);
  const [back, next] = [stepper("Step back", "↑", -1), stepper("Next step", "↓", 1)];
  const following = div(
    "wb-nested-following",
    div("wb-nested-choice", span("wb-title", "Follow"), operators),
    cardPane,
    names,
    div("wb-nested-steps", back, next, explanation),
  );
  const pairings = [comparison, orders].filter(Boolean).map(drawPairings);
  const root = viewRoot(
    "wb-nested",
    div("wb-header", span("wb-title", title), summary, tabRow),
    div("wb-nested-overview", tree, source),
    notes,
    following,
    ...pairings,
  );

  function showVariant(index, start) {
    const before = variant?.operator_paths[operator];
    position = index;
    variant = (model.get("_opened") && variants[index].opened) || variants[index];
    const paths = variant.operator_paths;
    tabs.forEach((tab, at) => (tab.ariaPressed = at === index));
    for (const head of root.querySelectorAll("th[data-name]")) {
      head.classList.toggle("wb-current", head.dataset.name === variant.name);
    }
    summary.textContent = variant.summary;
    tree.replaceChildren(...drawTree(variant, (number) => cycle((x) => x.cards.some((c) => c.level === number))));
    notes.replaceChildren(...variant.notes.map((note) => div("wb-note", note)));
    operatorButtons = paths.map(({ label, level, times }, at) =>
      withLevelColor(level, html("button", { tabindex: -1, onclick: () => showOperator(at) }, label, ...repeats(times))),
    );
    const startsLevel = (at) => paths[at].level && paths[at].level !== paths[at - 1]?.level;
    operators.replaceChildren(
      ...operatorButtons.map((button, at) => (startsLevel(at) ? span("", badge(paths[at].level), button) : button)),
    );
    following.hidden = paths.length === 0;
    // Stay with the same operator, so that two variants can be compared on it.
    const same = paths.findIndex((each) => placeOf(each) === placeOf(before));
    showOperator(start ?? (same < 0 ? variant.start : same));
  }

  function showOperator(index) {
    operator = clamp(index, 0, variant.operator_paths.length - 1);
    const path = variant.operator_paths[operator];
    operatorButtons.forEach((button, at) => (button.ariaPressed = at === operator));
    drawSource(source, variant, path, (line) => cycle((each) => each.line === line));
    boxes = [];
    if (path) {
      const drawn = drawOperatorPath(path, (at) => showCard(at === card ? -1 : at), opener);
      boxes = drawn.boxes;
      withLevelColor(path.level, source);
      cardPane.replaceChildren(drawn.grid);
      cardPane.scrollTo(0, 0);
      names.replaceChildren(...drawDefinitions(path, showDefinition));
    }
    showCard(-1);
    revealOperator();
    model.set("_shown", [position, operator]);
    model.save_changes();
  }

  function showDefinition(index, name) {
    showOperator(index);
    const { cards } = variant.operator_paths[operator];
    const defines = (text) => text.startsWith(`${name} = `);
    showCard(cards.findIndex((each) => [each.formula, ...each.equations].some(defines)));
    root.focus({ preventScroll: true });
  }

  /** The button on a card that opens or closes the implicit rules. */
  function opener() {
    const isOpen = variant !== variants[position];
    const label = `${isOpen ? "Close" : "Open"} the implicit rule`;
    const onclick = (event) => {
      event.stopPropagation();
      model.set("_opened", !isOpen);
      showVariant(position, operator);
      root.focus({ preventScroll: true });
    };
    const attributes = { class: "wb-nested-opener", title: label, "aria-label": label, onclick };
    return isOpen || variant.opened ? [html("button", attributes, isOpen ? "−" : "+")] : [];
  }

  function revealOperator() {
    reveal(operators, operatorButtons[operator]);
    reveal(source, source.querySelector(".wb-current"));
  }

  function showCard(index) {
    card = clamp(index, -1, boxes.length - 1);
    const shown = variant.operator_paths[operator]?.cards[card];
    boxes.forEach((box, at) => {
      box.classList.toggle("wb-current", at === card);
      box.classList.toggle("wb-waiting", card >= 0 && at > card);
    });
    for (const row of tree.children) {
      row.classList.toggle("wb-current", shown !== undefined && row.dataset.level === String(shown.level));
    }
    explanation.replaceChildren(
      ...(shown
        ? [
            span("wb-muted", `${card + 1} of ${boxes.length}`),
            div("", div("", shown.explanation), div("wb-nested-values", ...shown.values.map((x) => span("", x)))),
          ]
        : [span("wb-muted", hint(boxes.length))]),
    );
    back.ariaDisabled = card < 0;
    next.ariaDisabled = card === boxes.length - 1;
    reveal(cardPane, boxes[card], 30);
  }

  /** Follow the next operator that passes a test, going round. */
  function cycle(test) {
    const found = variant.operator_paths.flatMap((path, at) => (test(path) ? [at] : []));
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

  showVariant(...model.get("_shown"));
  el.append(root);
  // Nothing can be scrolled to until the page has given the view a size.
  const sizing = new ResizeObserver(revealOperator);
  sizing.observe(source);
  return () => sizing.disconnect();
}

export default { render };
