// The parts of a matrix view's controls: requests to the kernel, and zoom windows.

const SMALLEST_WINDOW = 4;

/** Gives `ask(request, then)`. Only the newest request of each kind gets its answer. */
function connect(model) {
  const pending = new Map();
  const receive = ({ id, answer }, buffers) => {
    const [kind, request] = [...pending].find(([, request]) => request.id === id) ?? [];
    if (!request) return;
    pending.delete(kind);
    request.then(answer, ...buffers);
  };
  model.on("msg:custom", receive);
  const ask = (request, then) => {
    // One widget may be shown in several places, and each gets every answer.
    const id = Math.random().toString(36).slice(2);
    pending.set(request.ask, { id, then });
    model.send({ ...request, id });
  };
  return { ask, forget: (kind) => pending.delete(kind), close: () => model.off("msg:custom", receive) };
}

/** `length` positions about `centre`, moved or cut so as to lie in 0 to `size`. */
function windowAround(centre, length, size) {
  const kept = clamp(Math.round(length), Math.min(SMALLEST_WINDOW, size), size);
  const start = clamp(Math.round(centre - kept / 2), 0, size - kept);
  return [start, start + kept];
}
