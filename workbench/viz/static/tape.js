// The tape view: joins the graph, the side panel and the controls, and gives them the keyboard.

const PAN_PIXELS = 80;

const NEEDS_PYTHON = "You can still step through the tape, but not move an input, change the mode, or open or close a group.";

function render({ model, el, signal }) {
  watchKernel({ model, el, signal }, NEEDS_PYTHON, () => {
    requests.drop();
    markGroupButtons();
  });
  let [scene, graph] = [model.get("_data"), null];
  let selectedName = null; // A name stays valid in a new scene, and an index would not.
  const selected = () => scene.nodes.findIndex((node) => node.name === selectedName);

  const problem = html("div", { class: "wb-note wb-tape-problem", role: "status", hidden: true });
  const requests = makeRequests(model, showProblem, showControls);
  const [viewport, panel, player] = [makeViewport(), makePanel(), makePlayer(followStep)];
  const mode = makeModeSwitch(scene.inputs, requests.ask);
  const sliders = scene.sliders.map((slider) => makeSlider(slider, setInput));
  const [summary, legend, notes] = [span("wb-muted"), span("wb-tape-legend"), html("div")];

  const body = div("wb-tape-body", panel.element, viewport.pane);
  const footer = div(
    "wb-header wb-tape-footer",
    div("wb-tape-sliders", ...sliders.map(({ element }) => element)),
    div("wb-tape-key", legend, ...viewport.buttons),
  );
  const heading = div("wb-tape-heading", span("wb-title", scene.title), summary);
  const root = viewRoot("wb-tape", div("wb-header", heading, mode.element, player.element), body, footer, problem, notes);
  root.addEventListener("keydown", onkeydown);

  function showProblem(text) {
    problem.textContent = text;
    problem.hidden = !text;
  }

  function markGroupButtons() {
    for (const button of root.querySelectorAll("[data-group]")) button.ariaDisabled = Boolean(python.absence);
  }

  function setInput(...request) {
    if (player.position === 0) player.go(Infinity); // At the start there is nothing to see change.
    requests.ask(...request);
  }

  function paint() {
    root.dataset.sweep = scene.steps[player.position].sweep;
    graph.paint(player.position, selected());
    panel.paint(player.position, selected());
  }

  function followStep() {
    paint();
    const index = scene.steps[player.position].node ?? 0;
    reveal(viewport.pane, graph.boxes[index], 80);
    panel.showNode(index, false);
  }

  function select(index) {
    selectedName = index === selected() ? null : scene.nodes[index].name;
    paint();
    panel.showNode(index, selectedName !== null);
  }

  function drawNote({ text, time }) {
    if (time === null) return div("wb-note", text);
    const button = html("button", { onclick: () => player.go(player.stepAt(time)) }, "Go to that step");
    return div("wb-note wb-tape-alarm", text, button);
  }

  /** Show the kernel's values. Not called during a request, or a slider would jump back while it is dragged. */
  function showControls() {
    mode.show(scene);
    sliders.forEach((slider, index) => slider.show(scene.sliders[index].value));
  }

  function showScene() {
    const focused = root.contains(document.activeElement) ? document.activeElement : null;
    scene = model.get("_data");
    graph = drawGraph(scene, select, (group, open) => requests.ask(group, { group, open }));
    body.hidden = footer.hidden = scene.nodes.length === 0;
    summary.textContent = scene.summary;
    const derivative = `${DERIVATIVE_SIGNS[scene.mode]} ${scene.legend}`;
    legend.replaceChildren(span("wb-value", "↓ value"), span("wb-derivative", derivative));
    notes.replaceChildren(...scene.notes.map(drawNote));
    viewport.show(graph.picture, scene);
    markGroupButtons();
    panel.show(scene);
    player.show(scene.steps);
    if (!requests.isBusy()) showControls();
    paint();
    if (focused && !focused.isConnected) { // Keep the focus on the group that was just opened or closed.
      const again = root.querySelector(`[data-group="${focused.dataset.group}"]`);
      (again ?? root).focus({ preventScroll: true });
    }
  }

  function actionFor({ key, shiftKey, target }) {
    if (key === "Escape") return () => target.blur();
    if (target.closest(".wb-tape-slider, select")) return null; // Those have their own keys.
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key];
    if (way && (shiftKey || way[1])) return () => viewport.pane.scrollBy(...way.map((x) => x * PAN_PIXELS));
    if (way) return () => player.go(player.position + way[0]);
    return {
      Home: () => player.go(0),
      End: () => player.go(Infinity),
      " ": target.tagName === "BUTTON" ? null : player.toggle,
      "+": viewport.actions.in,
      "=": viewport.actions.in,
      "-": viewport.actions.out,
      0: viewport.actions.fit,
    }[key];
  }

  function onkeydown(event) {
    event.stopPropagation(); // On any key that reaches it, the notebook takes the focus away.
    const action = !event.ctrlKey && !event.metaKey && !event.altKey && actionFor(event);
    if (!action) return;
    action();
    event.preventDefault();
  }

  el.append(root);
  showScene();
  model.on("change:_data", showScene);
  return () => [requests, viewport, player].forEach((part) => part.close());
}

export default { render };
