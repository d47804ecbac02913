// Whether Python can still answer a view, and what the view shows when it cannot.
// Each widget has its own copy of this module.

const ABSENCES = {
  saved: ["This is a saved page, with no Python behind it.", ""],
  stored: ["This view was stored with the notebook, and its kernel is gone.", "Run the cell again."],
  restarted: ["The kernel was restarted.", "Run the cell again."],
  died: ["The kernel died.", "Run the cell again."],
  ended: ["The kernel was shut down.", "Start one, and run the cell again."],
  disconnected: ["The connection to the kernel is lost.", "Check that the Jupyter server is running."],
};

/** `absence` is null while Python can answer, and else a key of ABSENCES. `reason` is its sentence. */
const python = {
  absence: null,
  get reason() {
    return ABSENCES[this.absence]?.[0] ?? "";
  },
};
const absenceChanges = new EventTarget();
let isWatchingKernel = false;

function setAbsence(absence) {
  // Only a connection comes back. Of the other causes, the first one is the true one.
  if (absence === python.absence || (python.absence && python.absence !== "disconnected")) return;
  python.absence = absence;
  absenceChanges.dispatchEvent(new Event("change"));
}

/** Follow the kernel of JupyterLab or Notebook. Its widget manager reports a restart, but not a shutdown. */
function followKernel(kernel) {
  const causes = { restarting: "restarted", autorestarting: "died", dead: "ended" };
  kernel.statusChanged.connect((_, status) => {
    // After a crash, "autorestarting" comes just after "restarting".
    if (status === "autorestarting" && python.absence === "restarted") python.absence = null;
    if (status in causes) setAbsence(causes[status]);
  });
  // If another tab ends the kernel, this is the only sign.
  kernel.iopubMessage.connect((_, { header, content }) => {
    if (header.msg_type === "shutdown_reply") setAbsence(content.restart ? "restarted" : "ended");
  });
  kernel.connectionStatusChanged.connect((_, status) => setAbsence(status === "connected" ? null : "disconnected"));
  kernel.disposed.connect(() => setAbsence("ended"));
}

function showAbsenceOn(fieldset) {
  fieldset.disabled = Boolean(python.absence);
  fieldset.title = python.absence ? `This needs Python. ${python.reason}` : "";
  return fieldset;
}

/** A wrapper that takes no part in the layout, and disables the controls in it while Python is absent. */
const needsPython = (...controls) => showAbsenceOn(html("fieldset", { class: "wb-needs-python" }, ...controls));

/** Enable or disable one button that may need Python, as in a row of tabs, which a wrapper would part. */
function setAvailable(button, isAvailable) {
  button.disabled = !isAvailable;
  button.title = isAvailable ? (button.ariaLabel ?? "") : `This needs Python. ${python.reason}`;
}

/**
 * Call this first in `render`. While Python is absent, `model` sends nothing, and a note under the header gives
 * the reason and `loss`, a sentence on what no longer works (or a function that returns one).
 * `onchange` is called after each change, and just after `render` if Python is absent from the start.
 */
function watchKernel({ model, el, signal }, loss, onchange = () => {}) {
  const isDisconnected = () => el.classList.contains("jupyter-widgets-disconnected");
  if (model.get("_saved") !== undefined) setAbsence("saved");
  else if (isDisconnected()) setAbsence("stored");
  else if (!isWatchingKernel && model.widget_manager?.kernel?.disposed) {
    isWatchingKernel = true;
    followKernel(model.widget_manager.kernel);
  }
  // Other front ends give only this. It comes before the class changes.
  model.on("comm_live_update", () => queueMicrotask(() => isDisconnected() && setAbsence("restarted")));

  // `model` is this display's own proxy. Sending to a kernel that is gone would throw.
  for (const name of ["send", "save_changes"]) {
    const send = model[name];
    model[name] = (...message) => python.absence || send(...message);
  }

  const note = html("div", { class: "wb-note wb-absence", role: "status" });
  function show() {
    const root = el.querySelector(".wb-view");
    const lost = python.absence && (typeof loss === "function" ? loss() : loss);
    root.dataset.absence = python.absence ?? "";
    if (lost) {
      note.textContent = `${python.reason} ${lost} ${ABSENCES[python.absence][1]}`.trim();
      const header = root.querySelector(":scope > .wb-header");
      if (header) header.after(note);
      else root.prepend(note);
    } else note.remove();
    el.querySelectorAll(".wb-needs-python").forEach(showAbsenceOn);
    onchange();
  }
  absenceChanges.addEventListener("change", show, { signal });
  if (python.absence) queueMicrotask(show);
}
