// Keeps the dashboard's outputs in the notebook's document, which the kernel cannot reach after a reload.

const WIDGET_TYPE = "application/vnd.jupyter.widget-view+json";

/** The cells of the notebook, in JupyterLab and Notebook 7. */
const cellsOf = (model) => [...(model.widget_manager?.context?.model?.cells ?? [])];
const modelIdOf = (output) => output.data?.[WIDGET_TYPE]?.model_id;

/** A reloaded notebook lacks the outputs that came after its last save. Those of a live dashboard are put back. */
function restoreOutputs(model) {
  for (const { cell_id, count, output } of model.get("_live_outputs")) {
    const cell = cellsOf(model).find((each) => each.id === cell_id && each.type === "code");
    if (!cell || cell.outputs.toJSON().some((each) => modelIdOf(each) === modelIdOf(output))) continue;
    // Running the cell had cleared the outputs of its earlier run.
    if (cell.executionCount !== null && cell.executionCount !== count) cell.clearExecution();
    if (!cell.outputs.length) cell.trusted = true;
    cell.outputs.add(output);
  }
}

/** Puts the newest PNG into the outputs. An update from the kernel would recreate the view, and disturb its controls. */
function storePicture(model) {
  const { model_id, png } = model.get("_stored_picture");
  for (const { sharedModel: cell } of png ? cellsOf(model) : []) {
    cell.getOutputs?.().forEach((output, index) => {
      if (modelIdOf(output) !== model_id || output.data["image/png"] === png) return;
      // With this origin JupyterLab changes the document, and does not draw the output again.
      cell.updateOutputs(index, index + 1, [{ ...output, data: { ...output.data, "image/png": png } }], "silent-change");
      model.widget_manager.context.model.dirty = true;
    });
  }
}
