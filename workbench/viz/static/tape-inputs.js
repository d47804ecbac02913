// The controls that need the kernel: the sliders on inputs and the switch of mode, and their requests.

const PATIENCE_MILLISECONDS = 1500;

/** Sends one request at a time. Of those that wait, only the latest on each subject is kept. */
function makeRequests(model, say, settled) {
  const waiting = new Map();
  let timer = null;

  function sendNext() {
    const [subject, request] = waiting.entries().next().value;
    waiting.delete(subject);
    const slow = "Waiting for the kernel. If it has been restarted, run this cell again.";
    timer = setTimeout(() => say(slow), PATIENCE_MILLISECONDS);
    model.send(request);
  }

  function onReply({ problem }) {
    clearTimeout(timer);
    timer = null;
    say(problem && `That could not be done, and the tape is as it was. ${problem}`);
    if (waiting.size) sendNext();
    else settled();
  }

  model.on("msg:custom", onReply);
  return {
    ask(subject, request) {
      waiting.set(subject, request);
      if (timer === null) sendNext();
    },
    isBusy: () => timer !== null,
    close: () => clearTimeout(timer),
  };
}

function makeSlider({ input, name, low, high, step }, ask) {
  const range = html("input", { type: "range", min: low, max: high, step, "aria-label": `Input ${name}` });
  const field = html("input", { type: "number", step: "any", "aria-label": `Value of ${name}` });
  function show(value) {
    const reach = Math.max(high, Math.ceil(Math.abs(value) / high) * high);
    [range.min, range.max] = [-reach, reach];
    range.value = field.value = Number(value.toPrecision(7));
  }
  function set(value) {
    if (!Number.isFinite(value)) return;
    field.value = value;
    ask(`input ${input}`, { input, value });
  }
  range.addEventListener("input", () => set(range.valueAsNumber));
  field.addEventListener("change", () => set(field.valueAsNumber));
  return { element: div("wb-tape-slider", span("", name), range, field), show };
}

function makeModeSwitch(inputs, ask) {
  const options = inputs.map((name, index) => html("option", { value: index }, name));
  const seeded = html("select", { "aria-label": "The input with tangent 1" }, ...options);
  const choose = (mode) => ask("mode", { seeded: mode === "forward" ? seeded.selectedIndex : null });
  const buttons = Object.entries({ reverse: "Reverse mode", forward: "Forward mode" }).map(([mode, label]) =>
    html("button", { "data-mode": mode, onclick: () => choose(mode) }, label),
  );
  seeded.addEventListener("change", () => choose("forward"));
  const choice = html("label", {}, "in ", seeded);
  function show(scene) {
    for (const button of buttons) button.ariaPressed = button.dataset.mode === scene.mode;
    choice.hidden = scene.mode !== "forward" || inputs.length < 2;
    seeded.selectedIndex = scene.seeded ?? seeded.selectedIndex;
  }
  const element = div("wb-tape-mode", span("wb-tabs", ...buttons), choice);
  element.hidden = inputs.length === 0;
  return { element, show };
}
