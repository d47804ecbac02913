// An extension for JupyterLab and Notebook 7 that shows a view's stored picture while it has no widget.
//
// An output holds a widget's id and a PNG. A trusted notebook always gives it to the widget renderer, which writes
// "Loading widget..." or "Error displaying widget: model not found" if the kernel does not have that widget.
// None of a view's own code runs then, so only an extension can help. This one imports nothing and needs no build.

(() => {
  const WIDGET = "application/vnd.jupyter.widget-view+json";
  const CAPTION = "A picture stored with the notebook. Run the cell again to use the view.";

  function storedPicture({ data, metadata }, isFinal) {
    const image = Object.assign(document.createElement("img"), {
      src: `data:image/png;base64,${data["image/png"]}`,
      alt: data["text/plain"] ?? "",
      width: metadata["image/png"].width,
      style: "max-width: 100%; height: auto",
    });
    const caption = Object.assign(document.createElement("figcaption"), {
      textContent: CAPTION,
      style: "color: var(--jp-ui-font-color2); font-size: var(--jp-ui-font-size1)",
    });
    const figure = Object.assign(document.createElement("figure"), { className: "wb-stored", style: "margin: 0" });
    figure.append(image, ...(isFinal ? [caption] : []));
    return figure;
  }

  /** Replace each message of the renderer with the picture. It empties its node before it adds a widget. */
  function showPictureForMessages(renderer) {
    const { node } = renderer;
    const renderModel = renderer.renderModel.bind(renderer);
    let output = null;
    const observer = new MutationObserver(() => {
      const message = node.childElementCount ? "" : node.textContent;
      const isMissing = message.endsWith("model not found");
      // Any other message is about a fault, which should be seen.
      if (isMissing || message.startsWith("Loading")) node.replaceChildren(storedPicture(output, isMissing));
    });
    renderer.renderModel = (model) => {
      output = model;
      if (model.metadata.workbench?.view && model.data["image/png"]) observer.observe(node, { childList: true });
      else observer.disconnect();
      return renderModel(model);
    };
  }

  /** Each notebook has its own registry of renderers, in which ipywidgets replaces its factory later. */
  function extendNotebook({ content: { rendermime } }) {
    const createRenderer = rendermime.createRenderer.bind(rendermime);
    rendermime.createRenderer = (mimeType) => {
      const renderer = createRenderer(mimeType);
      if (mimeType === WIDGET) showPictureForMessages(renderer);
      return renderer;
    };
  }

  const plugin = {
    id: "ad-workbench:stored-pictures",
    description: "Shows the stored picture of a Workbench view whose kernel is gone.",
    autoStart: true,
    activate: (app) => void app.docRegistry.addWidgetExtension("Notebook", { createNew: extendNotebook }),
  };

  // JupyterLab loads an extension as a container of webpack's module federation.
  (window._JUPYTERLAB ??= {})["ad-workbench"] = {
    init() {},
    get: async () => () => ({ __esModule: true, default: plugin }),
  };
})();
