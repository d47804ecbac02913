// A row for each run, with its own controls. A row keeps its place while other runs start and end,
// so a click reaches the run that it was aimed at.

/** After this many milliseconds with no reply, the page says that it is waiting for the kernel. */
const REPLY_TIMEOUT = 1500;
/** A new row's controls are off for this many milliseconds, since a click may be meant for what was there before. */
const NEW_ROW_DELAY = 700;

const isLive = (run) => run.status === "running" || run.status === "paused";

const speedText = (speed) => (speed ? `${grouped(Number(speed.toPrecision(3)))} steps/s` : "");

function timeLeftText(seconds) {
  if (seconds === null) return "";
  const [whole, minutes] = [Math.ceil(seconds), Math.round(seconds / 60)];
  if (whole < 100) return `${whole} s left`;
  if (minutes < 100) return `${minutes} min left`;
  const hours = seconds / 3600;
  return hours < 100 ? `${hours.toFixed(1)} h left` : `${Math.round(hours / 24)} days left`;
}

/** The places of the rows, from those that they had. A new run takes an empty place, or one at the end. */
function placed(places, runs) {
  const byKey = new Map(runs.map((run) => [run.key, run]));
  const next = places.map((place) => ({ ...place, run: byKey.get(place.key) }));
  for (const run of runs.filter(({ key }) => !places.some((place) => place.key === key))) {
    const empty = next.findIndex((place) => !place.run);
    next[empty < 0 ? next.length : empty] = { key: run.key, run, since: performance.now() };
  }
  const lastLive = next.findLastIndex(({ run }) => run && isLive(run));
  return next.filter((place, index) => place.run || index < lastLive);
}

/** Makes a change to a dashboard. If that shifts the rows of one that is under the pointer, it scrolls them back. */
function holdingRowsStill(change) {
  const rows = document.querySelector(".wb-dashboard:hover > .wb-runs");
  const top = rows?.getBoundingClientRect().top;
  change();
  const shift = rows ? rows.getBoundingClientRect().top - top : 0;
  if (shift) rows.closest(".jp-WindowedPanel-outer")?.scrollBy(0, shift);
}

/** Sends commands, and shows the answer to the last one. */
function makeMessenger(model, repaint) {
  const element = html("div", { class: "wb-message wb-muted", role: "status" });
  let [sent, timer] = [null, null];
  const reply = () => (sent && model.get("_reply").to === sent.command.ticket ? model.get("_reply") : null);

  function send(run, more, onAccepted) {
    sent = { command: { ...more, run: run.key, ticket: `${Math.random()}` }, name: run.name, onAccepted };
    model.send(sent.command);
    clearTimeout(timer);
    timer = setTimeout(() => {
      sent.isLate = true;
      repaint();
    }, REPLY_TIMEOUT);
  }

  function settle() {
    if (!reply() || reply().refused) return;
    sent.onAccepted?.();
    sent.onAccepted = null;
  }

  function textFor(runs) {
    if (python.absence) return "";
    if (reply()?.text) return `${sent.name}: ${reply().text}`;
    if (!reply() && sent?.isLate) return "Waiting for the kernel, which is busy.";
    const live = runs.filter(isLive);
    const blocking = live.find((run) => !run.is_background);
    if (blocking) return blocking.why_no_control || "Only a run with background=True can be paused.";
    if (live.some((run) => run.status === "running")) return "Training goes on in the background, so you can run other cells.";
    if (live.length) return "Training is paused between two steps.";
    return runs.some((run) => run.status) ? "Training has ended." : "";
  }

  function update(runs) {
    // An answer is about the runs as they were, so it goes when a new run comes.
    if (reply()) {
      clearTimeout(timer);
      sent.known ??= new Set(runs.map((run) => run.key));
      if (runs.some((run) => !sent.known.has(run.key))) sent = null;
    }
    setText(element, textFor(runs));
    element.classList.toggle("wb-refused", Boolean(reply()?.refused));
  }
  return { element, send, settle, update };
}

/** The controls of one run. `drafts` has the rates that were typed and not yet set. */
function makeControls(key, { messenger, drafts, repaint }) {
  const button = (text, action) => html("button", { type: "button", onclick: action }, text);
  const field = html("input", { type: "text", inputmode: "decimal", spellcheck: false, "aria-label": "learning rate" });
  let run = null;

  function sendWithRate(action, text) {
    messenger.send(run, { action, text }, () => {
      if (drafts.get(key) === text) drafts.delete(key);
    });
  }
  const apply = button("Set", () => sendWithRate("rate", field.value));
  const pause = button("Pause", () =>
    run.status === "paused" ? sendWithRate("resume", drafts.get(key)) : messenger.send(run, { action: "pause" }),
  );
  const stop = button("Stop", () => messenger.send(run, { action: "stop" }));
  pause.className = "wb-pause";
  field.addEventListener("input", () => drafts.set(key, field.value));
  field.addEventListener("blur", repaint);
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter") apply.click();
    if (event.key === "Escape") drafts.delete(key);
  });
  const rate = html("label", { class: "wb-rate wb-muted" }, "lr", field);
  const element = span("wb-controls", rate, apply, pause, stop);
  let hadDraft = false;

  function update(now, isNew) {
    run = now;
    const why = python.absence ? `This needs Python. ${python.reason}` : run.why_no_control;
    const isOff = isNew || Boolean(why);
    element.title = why;
    rate.title = `The learning rate is ${run.rate}. ${why || "A number set here replaces a schedule."}`;
    setText(pause, run.status === "paused" ? "Resume" : "Pause");
    pause.disabled = isOff || !run.is_background;
    stop.disabled = field.disabled = apply.disabled = isOff;
    rate.hidden = !run.rate;
    apply.hidden = !run.rate || !run.status;
    pause.hidden = stop.hidden = !run.status;

    // A schedule changes the rate at each message, which must not disturb a field that has the focus.
    const draft = isOff ? undefined : drafts.get(key);
    const isHeld = document.activeElement === field && !hadDraft;
    const text = draft ?? (isHeld ? field.value : run.rate);
    if (field.value !== text) field.value = text;
    hadDraft = draft !== undefined;
  }
  return { element, update };
}

function makeRunRow(key, model, group, shared) {
  const choice = html("input", { type: "radio", name: group });
  const [name, line] = [span("wb-title"), span("wb-line")];
  const [status, progress] = [span("wb-status"), span("wb-progress")];
  const [speed, left] = [span("wb-speed wb-muted"), span("wb-left wb-muted")];
  const filled = html("span");
  const bar = span("wb-bar", filled);
  const controls = makeControls(key, shared);
  const element = html(
    "div",
    { class: "wb-run", role: "group" },
    span("wb-run-name", choice, line, name),
    span("wb-run-state", status, progress, bar),
    span("wb-run-numbers", left, speed, controls.element),
  );
  let run = null;
  element.addEventListener("click", (event) => {
    if (run.number === null || event.target.closest(".wb-controls")) return;
    model.set("_picked", run.number);
    model.save_changes();
  });

  function update({ run: now, since }, focus, isAlone) {
    element.style.visibility = now ? "" : "hidden";
    if (!now) return;
    const isDrawn = now.number !== null;
    if (now.color !== run?.color) {
      line.replaceChildren(isDrawn ? swatch(now, 26) : "");
      filled.style.color = isDrawn ? colorOf(now) : "var(--wb-muted)";
    }
    run = now;
    element.classList.toggle("wb-other", !isDrawn);
    if (name.title !== run.name) name.textContent = name.title = choice.ariaLabel = element.ariaLabel = run.name;
    Object.assign(choice, { checked: run.number === focus?.number, hidden: isAlone, disabled: !isDrawn });
    const isPast = Boolean(python.absence) && isLive(run);
    status.dataset.status = isPast ? "past" : run.status;
    setText(status, isPast ? "last seen at" : run.status);
    setText(progress, run.progress);
    bar.style.opacity = run.done === null ? 0 : 1;
    filled.style.width = `${100 * run.done}%`;
    setText(speed, isDrawn ? speedText(isPast ? null : run.speed) : run.loss);
    setText(left, isDrawn ? timeLeftText(isPast ? null : run.seconds_left) : "not drawn");
    const wait = since + NEW_ROW_DELAY - performance.now();
    controls.update(run, wait > 0);
    if (wait > 0) setTimeout(shared.repaint, wait + 1);
  }
  return { element, update };
}

/** The rows, and the message under them. `memory` outlives the view, which JupyterLab recreates when its output is updated. */
function makeRuns(model, memory) {
  const [element, group] = [div("wb-runs"), `wb-runs-${Math.random()}`];
  const messenger = makeMessenger(model, update);
  const shared = { messenger, drafts: memory.drafts, repaint: update };
  const updateRows = keyed(element, ({ key }) => makeRunRow(key, model, group, shared));

  function update() {
    const drawn = model.get("_data").runs;
    const runs = [...drawn, ...model.get("_other_runs")];
    memory.places = placed(memory.places, runs);
    messenger.settle();
    holdingRowsStill(() => {
      updateRows(memory.places, focusOf(model), drawn.length < 2);
      messenger.update(runs);
    });
  }
  return { element, message: messenger.element, update };
}

/** The run whose diagnostics are shown. */
function focusOf(model) {
  const { runs, focus } = model.get("_data");
  const numbered = (number) => runs.find((run) => run.number === number);
  return numbered(model.get("_picked")) ?? numbered(focus);
}

function makeSmoothing(model) {
  const slider = html("input", { type: "range", min: 0, max: 0.98, step: 0.02 });
  const amount = span("wb-amount");
  slider.addEventListener("input", () => model.set("_smoothing", Number(slider.value)));
  slider.addEventListener("change", () => model.save_changes());
  function update() {
    slider.value = model.get("_smoothing");
    setText(amount, model.get("_smoothing").toFixed(2));
  }
  const label = html("label", {}, "smoothing", slider);
  return { element: span("wb-group wb-smoothing", label, amount), update };
}
