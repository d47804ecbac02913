// A row for each run, and the controls that act on the selected one.

/** After this many milliseconds with no reply, the page says that it is waiting for the kernel. */
const REPLY_TIMEOUT = 1500;

const speedText = (speed) => (speed ? `${grouped(Number(speed.toPrecision(3)))} steps/s` : "");

function timeLeftText(seconds) {
  if (seconds === null) return "";
  const [whole, minutes] = [Math.ceil(seconds), Math.round(seconds / 60)];
  if (whole < 100) return `${whole} s left`;
  if (minutes < 100) return `${minutes} min left`;
  const hours = seconds / 3600;
  return hours < 100 ? `${hours.toFixed(1)} h left` : `${Math.round(hours / 24)} days left`;
}

function makeRunRow(run, model, group) {
  const choice = html("input", { type: "radio", name: group, "aria-label": run.name });
  choice.addEventListener("change", () => {
    model.set("_picked", run.number);
    model.save_changes();
  });
  const name = html("span", { class: "wb-title", title: run.name }, run.name);
  const [status, progress] = [span("wb-status"), span("wb-progress")];
  const [rate, speed, left] = ["rate", "speed", "left"].map((kind) => span(`wb-${kind} wb-muted`));
  const filled = html("span", { style: lineStyle(run).style });
  const bar = span("wb-bar", filled);
  const element = html(
    "label",
    { class: "wb-run" },
    span("wb-run-name", choice, swatch(run, 26), name),
    span("wb-run-state", status, progress, bar),
    span("wb-run-numbers", left, speed, rate),
  );

  function update(now, focus, isAlone) {
    Object.assign(choice, { checked: now.number === focus.number, hidden: isAlone });
    status.dataset.status = now.status;
    setText(status, now.status);
    setText(progress, now.progress);
    bar.style.visibility = now.done === null ? "hidden" : "";
    filled.style.width = `${100 * now.done}%`;
    setText(rate, now.rate && `lr ${now.rate}`);
    setText(speed, speedText(now.speed));
    setText(left, timeLeftText(now.seconds_left));
  }
  return { element, update };
}

/** `memory` outlives the view, which JupyterLab recreates when its output is updated. */
function makeControls(model, memory) {
  const button = (text, action) => html("button", { type: "button", onclick: action }, text);
  const [pause, stop] = ["Pause", "Stop"].map((text) =>
    button(text, () => send({ action: text.toLowerCase() })),
  );
  // Resume also sets a rate that was typed but not yet set.
  const typed = () => (memory.draft?.run === run.number ? { text: memory.draft.text } : {});
  const resume = button("Resume", () => send({ action: "resume", ...typed() }));
  const field = html("input", { type: "text", inputmode: "decimal", spellcheck: false });
  const apply = button("Set", () => send({ action: "rate", text: field.value }));
  const message = html("div", { class: "wb-message wb-muted", role: "status" });
  const title = "A number set here replaces a schedule.";
  const rate = html("label", { title }, "learning rate", field);
  const groups = [span("wb-group", pause, resume, stop), span("wb-group", rate, apply)];
  let [run, sent, timer] = [null, null, null];

  function send(command) {
    sent = { ...command, run: run.number, ticket: `${Math.random()}` };
    model.send(sent);
    clearTimeout(timer);
    timer = setTimeout(() => {
      sent = { ...sent, isLate: true };
      update(run);
    }, REPLY_TIMEOUT);
  }

  field.addEventListener("input", () => (memory.draft = { run: run.number, text: field.value }));
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter") apply.click();
    if (event.key !== "Escape") return;
    memory.draft = null;
    field.blur();
  });
  field.addEventListener("blur", () => update(run));

  function messageFor(reply) {
    if (run.why_no_control) return run.why_no_control;
    if (reply?.text) return reply.text;
    if (sent?.run === run.number && !reply && sent.isLate) {
      return "Waiting for the kernel. It handles clicks only while no cell is running.";
    }
    return run.status === "paused"
      ? "The run is paused between two steps."
      : "The run goes on in the background, so you can run other cells.";
  }

  function update(now) {
    run = now;
    const isAnswered = sent?.run === run.number && model.get("_reply").to === sent.ticket;
    const reply = isAnswered ? model.get("_reply") : null;
    if (reply && !reply.refused && !sent.isSettled && sent.text === memory.draft?.text) {
      [sent.isSettled, memory.draft, field.value] = [true, null, run.rate];
    }

    const [isOff, focused] = [Boolean(run.why_no_control), document.activeElement];
    pause.disabled = isOff || run.status !== "running";
    resume.disabled = isOff || run.status !== "paused";
    stop.disabled = isOff;
    field.disabled = apply.disabled = isOff || !run.rate;
    // When Pause or Resume is disabled, the other one takes the focus.
    if ([pause, resume].includes(focused) && focused.disabled) {
      (focused === pause ? resume : pause).focus();
    }

    // Never overwrite the field while it has the focus or a draft.
    const draft = !isOff && memory.draft?.run === run.number ? memory.draft.text : null;
    const text = draft ?? (focused === field ? field.value : run.rate);
    if (field.value !== text) field.value = text;
    setText(message, messageFor(reply));
    message.classList.toggle("wb-refused", !isOff && Boolean(reply?.refused));
  }
  return { groups, message, update };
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
