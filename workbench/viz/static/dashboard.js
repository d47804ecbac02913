// The dashboard. Each message holds all there is to draw. Its parts stay in place from one message
// to the next, so a click, a half-typed number or the keyboard's focus is never lost.

const LOGGED_CHART = { height: 230, showsLatest: true };
const DIAGNOSTIC_CHART = { height: 180, showsLatest: false };
/** During a run the diagnostics are drawn only this often, in milliseconds, since drawing may take a core from it. */
const DIAGNOSTICS_PERIOD = 2500;
/** Diagnostics that were left out are drawn when no message has come for this long. */
const QUIET_TIME = 1400;
const DRAWN_TRAITS = ["_data", "_new_pictures", "_log_scale", "_smoothing", "_picked"];
const ROW_TRAITS = ["_other_runs", "_reply"];

/** Creates an object URL for each PNG that has arrived, and revokes those that no figure uses any more. */
function collectPictures(model, pictures, arrived = model.get("_new_pictures")) {
  for (const [key, png] of Object.entries(arrived)) {
    if (pictures.has(key)) continue;
    pictures.set(key, URL.createObjectURL(new Blob([png], { type: "image/png" })));
  }
  const frames = model.get("_data").figures.flatMap((series) => series.frames);
  for (const [key, url] of pictures) {
    if (key in model.get("_new_pictures") || frames.some((frame) => frame.key === key)) continue;
    URL.revokeObjectURL(url);
    pictures.delete(key);
  }
}

function diagnosticCards(run) {
  const hasSummary = run && (run.summary || run.status);
  const summary = hasSummary ? [{ key: "summary", summary: run.summary }] : [];
  return [...(run?.diagnostics ?? []), ...summary];
}

function notesOf(data) {
  const isMerged = data.charts.some((chart) => chart.lines.some((line) => line.merged));
  const legend = isMerged
    ? "A line is the mean of neighbouring steps, and its band is their range. A ring marks a spike."
    : "Point at a chart, or focus it and use the arrow keys, to read its values.";
  return [...data.notes, data.runs.length ? legend : "No step has been logged yet."];
}

/** What the note says that is lost without Python. */
function lossOf(model) {
  const hasLiveRun = [...model.get("_data").runs, ...model.get("_other_runs")].some(isLive);
  if (python.absence === "disconnected") return "Training may still go on, but the curves stand still and the controls are off.";
  if (!hasLiveRun) return "The curves can be read, but the controls of a run need Python.";
  return python.absence === "saved" || python.absence === "stored"
    ? "Training had not ended then. The curves do not go on, and the controls are off."
    : "Training ended with it, so the controls are off. The curves end at the last step received.";
}

function renderDashboard({ model, el, signal }, memory) {
  watchKernel({ model, el, signal }, () => lossOf(model), () => runs.update());
  storePicture(model);
  const [runs, smoothing] = [makeRuns(model, memory), makeSmoothing(model)];
  const [problems, notes] = [div("wb-problems"), div("wb-notes")];
  const [logged, diagnostics] = [div("wb-cards"), div("wb-cards wb-diagnostics")];
  const toolbar = div("wb-toolbar", runs.message, smoothing.element);
  const diagnosticsTitle = div("wb-section wb-muted");
  const parts = [runs.element, toolbar, problems, logged, diagnosticsTitle, diagnostics, notes];
  const root = viewRoot("wb-dashboard", ...parts);
  root.removeAttribute("tabindex");
  root.addEventListener("keydown", (event) => event.key === "Escape" && event.target.blur());

  const updateProblems = keyed(problems, makeProblem);
  const updateLogged = keyed(logged, (card) =>
    card.frames ? makeFigureCard(card, memory.pictures) : makeChart(card, model, LOGGED_CHART),
  );
  const updateDiagnostics = keyed(diagnostics, (card) =>
    card.lines ? makeChart(card, model, DIAGNOSTIC_CHART) : makeStateSummary(),
  );
  const updateNotes = keyed(notes, ({ key }) => ({ element: div("wb-note", key), update() {} }));
  let [frame, timer] = [null, null];
  let [drawnAt, drawnFor] = [0, ""];

  function paintDiagnostics() {
    const focus = focusOf(model);
    const cards = diagnosticCards(focus);
    diagnosticsTitle.hidden = !cards.length;
    setText(diagnosticsTitle, focus ? `Diagnostics of “${focus.name}”, at a sample of its steps` : "");
    updateDiagnostics(cards, model.get("_data").steps);
    drawnAt = performance.now();
  }

  /** At once if more has changed than the length of their curves. */
  function paintDiagnosticsInTime(focus) {
    const lineCounts = focus?.diagnostics.map((chart) => chart.lines.length);
    const settings = ["_log_scale", "_smoothing", "_reply"].map((name) => model.get(name));
    const subject = JSON.stringify([focus?.key, focus?.status, lineCounts, settings]);
    clearTimeout(timer);
    if (subject !== drawnFor || focus?.status === "paused" || performance.now() - drawnAt > DIAGNOSTICS_PERIOD) paintDiagnostics();
    else timer = setTimeout(paintDiagnostics, QUIET_TIME);
    drawnFor = subject;
  }

  function paint() {
    frame = null;
    const data = model.get("_data");
    const focus = focusOf(model);
    runs.update();
    root.classList.toggle("wb-overlaid", data.runs.length > 1);
    smoothing.element.hidden = !focus;
    smoothing.update();

    updateProblems(data.problems.map((problem) => ({ ...problem, key: JSON.stringify(problem) })));
    updateLogged([...data.charts, ...data.figures], data.steps);
    paintDiagnosticsInTime(focus);
    updateNotes(notesOf(data).map((key) => ({ key })));
  }

  // A view that is off the page is not painted. Coming back resizes it, which paints it.
  const paintSoon = () => root.isConnected && (frame ??= requestAnimationFrame(() => holdingRowsStill(paint)));
  // Only the width is observed, on an element of no height, so that painting cannot trigger itself.
  const ruler = html("div");
  const resizing = new ResizeObserver(paint);
  root.prepend(ruler);
  for (const name of DRAWN_TRAITS) model.on(`change:${name}`, paintSoon);
  for (const name of ROW_TRAITS) model.on(`change:${name}`, runs.update);
  el.append(root);
  paint();
  resizing.observe(ruler);
  return () => {
    resizing.disconnect();
    cancelAnimationFrame(frame);
    clearTimeout(timer);
    for (const name of DRAWN_TRAITS) model.off(`change:${name}`, paintSoon);
    for (const name of ROW_TRAITS) model.off(`change:${name}`, runs.update);
  };
}

export default () => {
  const memory = { pictures: new Map(), drafts: new Map(), places: [] };
  return {
    initialize({ model }) {
      collectPictures(model, memory.pictures, model.get("_pictures"));
      collectPictures(model, memory.pictures);
      restoreOutputs(model);
      model.on("change:_stored_picture", () => storePicture(model));
      for (const name of ["_data", "_new_pictures"]) {
        model.on(`change:${name}`, () => collectPictures(model, memory.pictures));
      }
    },
    render: (view) => renderDashboard(view, memory),
  };
};
