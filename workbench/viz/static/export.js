// Exports the view's `definition`. anywidget before 0.11, which Colab has, gives its hooks no `signal`.

/** `hook`, with a signal that aborts when anywidget cleans up after it. */
function withSignal(hook) {
  return (context) => {
    const controller = new AbortController();
    const cleanUp = hook?.({ ...context, signal: controller.signal });
    return () => {
      controller.abort();
      cleanUp?.();
    };
  };
}

export default () => {
  const { initialize, render } = typeof definition === "function" ? definition() : definition;
  return { initialize: withSignal(initialize), render: withSignal(render) };
};
