// Runs a view in a saved page, in place of anywidget and Jupyter.

/** A value as a widget gets it from the kernel, where bytes arrive as a DataView. */
function withBytes(_, value) {
  if (typeof value?.__base64__ !== "string") return value;
  const text = atob(value.__base64__);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new DataView(bytes.buffer);
}

/** A widget's model whose changes stay in the page. */
function localModel(state) {
  const listeners = new Map();
  const listenersOf = (event) => listeners.get(event) ?? [];
  return {
    get: (name) => state[name],
    set(name, value) {
      if (state[name] === value) return;
      state[name] = value;
      for (const listener of listenersOf(`change:${name}`)) listener();
    },
    on: (event, listener) => listeners.set(event, [...listenersOf(event), listener]),
    off: (event, listener) => listeners.set(event, listenersOf(event).filter((other) => other !== listener)),
    send() {},
    save_changes() {},
  };
}

const dark = matchMedia("(prefers-color-scheme: dark)");
dark.onchange = () => (document.documentElement.dataset.jpThemeLight = !dark.matches);
dark.onchange();

const state = JSON.parse(document.getElementById("state").textContent, withBytes);
document.head.appendChild(document.createElement("style")).textContent = state._css;
const exported = (await import(`data:text/javascript;charset=utf-8,${encodeURIComponent(state._esm)}`)).default;
const widget = typeof exported === "function" ? exported() : exported;
const context = { model: localModel(state), el: document.querySelector("main"), signal: new AbortController().signal };
widget.initialize?.(context);
context.el.replaceChildren();
widget.render(context);
