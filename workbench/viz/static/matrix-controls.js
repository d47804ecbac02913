// The parts of a matrix view's controls: requests to the kernel, and zoom windows.

const SMALLEST_WINDOW = 4;

/**
 * Gives `ask(request, then)`. Only the newest request of each kind gets its answer.
 * Without Python, the request must be for a map of one of the `held` pictures.
 */
function connect(model, held) {
  const pending = new Map();
  const settle = (id, answer) => {
    const [kind, request] = [...pending].find(([, request]) => request.id === id) ?? [];
    if (!request) return;
    pending.delete(kind);
    request.then(answer);
  };
  const receive = ({ id, answer }, buffers) => settle(id, answer.map ? { ...answer, map: unpack(answer.map, buffers[0]) } : answer);
  model.on("msg:custom", receive);
  const ask = (request, then) => {
    // One widget may be shown in several places, and each gets every answer.
    const id = Math.random().toString(36).slice(2);
    pending.set(request.ask, { id, then });
    if (!python.absence) return model.send({ ...request, id });
    held[request.differences ? "differences" : "values"]([request.rows, request.columns]).then((answer) => settle(id, answer));
  };
  return { ask, forget: (kind) => pending.delete(kind), close: () => model.off("msg:custom", receive) };
}

/** `length` positions about `centre`, moved or cut so as to lie in 0 to `size`. */
function windowAround(centre, length, size) {
  const kept = clamp(Math.round(length), Math.min(SMALLEST_WINDOW, size), size);
  const start = clamp(Math.round(centre - kept / 2), 0, size - kept);
  return [start, start + kept];
}
