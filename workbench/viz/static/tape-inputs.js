// The controls that need the kernel: the inputs' sliders and the mode buttons, and their requests.

const REPLY_TIMEOUT = 1500;

/** Sends one request at a time. Of those that wait, only the latest from each control is kept. */
function makeRequests(model, showProblem, settled) {
  const waiting = new Map();
  let [timer, attempt] = [null, "That"];

  function sendNext() {
    const [control, [request, words]] = waiting.entries().next().value;
    waiting.delete(control);
    attempt = words;
    timer = setTimeout(() => showProblem("Waiting for the kernel, which is busy."), REPLY_TIMEOUT);
    model.send(request);
  }

  function onReply({ problem }) {
    clearTimeout(timer);
    timer = null;
    showProblem(problem && `${attempt} failed, so the tape is unchanged. ${problem}`);
    if (waiting.size) sendNext();
    else settled();
  }

  model.on("msg:custom", onReply);
  return {
    /** `words` name the request if it fails, since its control then goes back. */
    ask(control, request, words = "That") {
      if (python.absence) return;
      waiting.set(control, [request, words]);
      if (timer === null) sendNext();
    },
    /** Give up the requests that no kernel will answer. */
    drop() {
      waiting.clear();
      onReply({ problem: "" });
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
    ask(`input ${input}`, { input, value }, `The call with ${name} = ${value}`);
  }
  range.addEventListener("input", () => set(range.valueAsNumber));
  field.addEventListener("change", () => set(field.valueAsNumber));
  return { element: div("wb-tape-slider", span("", name), needsPython(range, field)), show };
}

function makeModeSwitch(inputs, ask) {
  const options = inputs.map((name, index) => html("option", { value: index }, name));
  const wrt = html("select", { "aria-label": "The input with tangent 1" }, ...options);
  const choose = (mode) => ask("mode", { wrt: mode === "forward" ? wrt.selectedIndex : null });
  const modes = tabs("Mode", { reverse: "Reverse mode", forward: "Forward mode" }, choose);
  wrt.addEventListener("change", () => choose("forward"));
  const choice = html("label", {}, "with respect to ", wrt);
  function show(scene) {
    modes.mark(scene.mode);
    choice.hidden = scene.mode !== "forward" || inputs.length < 2;
    wrt.selectedIndex = scene.wrt ?? wrt.selectedIndex;
  }
  const element = div("wb-tape-mode", needsPython(modes.element, choice));
  element.hidden = inputs.length === 0;
  return { element, show };
}
