// A pane that pans and zooms a picture. It scrolls as any element does, so the wheel works too.

const [LEAST_SCALE, LEGIBLE_SCALE, MOST_SCALE, ZOOM_STEP] = [0.05, 0.75, 3, 1.25];
const [LEAST_HEIGHT, MOST_HEIGHT] = [420, 720];
const ZOOM_ICONS = { in: "M3 7h8M7 3v8", out: "M3 7h8", fit: "M2 5V2h3M9 2h3v3M12 9v3H9M5 12H2V9" };

function iconButton(path, label, onclick) {
  const icon = svg("svg", { width: 14, height: 14 }, svg("path", { d: path }));
  return html("button", { class: "wb-icon", title: label, "aria-label": label, onclick }, icon);
}

function panByDragging(pane) {
  let [grip, dragged] = [null, false];
  pane.addEventListener("pointerdown", (event) => {
    dragged = false;
    if (event.button !== 0 || event.pointerType === "touch") return;
    grip = { x: event.clientX, y: event.clientY, left: pane.scrollLeft, top: pane.scrollTop };
  });
  pane.addEventListener("pointermove", (event) => {
    if (!event.buttons) grip = null;
    if (!grip) return;
    const [dx, dy] = [event.clientX - grip.x, event.clientY - grip.y];
    if (!dragged && Math.hypot(dx, dy) < 4) return;
    dragged = true;
    pane.setPointerCapture(event.pointerId); // The click then goes to the pane, and not to a node.
    pane.scrollTo(grip.left - dx, grip.top - dy);
  });
}

function makeViewport() {
  const pane = div("wb-tape-graph");
  let [picture, width, height] = [null, 1, 1];
  const room = { width: 600, height: LEAST_HEIGHT }; // Kept, for a hidden pane has no size.
  let chosen = null; // The user's scale. Until there is one, it follows the pane's size.

  const fitting = () => Math.min(1.15, (room.width - 2) / width, (room.height - 2) / height);
  /** The whole graph if that is legible, and else its whole width as far as that is. */
  const natural = () =>
    fitting() >= LEGIBLE_SCALE ? fitting() : clamp((room.width - 18) / width, LEGIBLE_SCALE, 0.9);
  const scale = () => chosen ?? natural();

  function resize() {
    if (!picture) return;
    picture.style.width = `${width * scale()}px`;
    picture.style.height = `${height * scale()}px`;
  }

  /** Zoom about a point of the screen, or else the middle of the pane. */
  function zoom(factor, point) {
    const [outer, before] = [pane.getBoundingClientRect(), picture.getBoundingClientRect()];
    const [x, y] = point ?? [outer.left + outer.width / 2, outer.top + outer.height / 2];
    chosen = clamp(scale() * factor, LEAST_SCALE, MOST_SCALE);
    resize();
    const after = picture.getBoundingClientRect();
    pane.scrollBy(
      after.left + ((x - before.left) / before.width) * after.width - x,
      after.top + ((y - before.top) / before.height) * after.height - y,
    );
  }

  function fit() {
    chosen = fitting() >= LEGIBLE_SCALE ? null : fitting();
    resize();
  }

  function show(next, scene) {
    const { scrollLeft, scrollTop } = pane;
    [picture, width, height] = [next, scene.width || 1, scene.height || 1];
    room.height = clamp(height + 2, LEAST_HEIGHT, MOST_HEIGHT);
    pane.style.height = `${room.height}px`;
    pane.replaceChildren(picture);
    resize();
    pane.scrollTo(scrollLeft, scrollTop);
  }

  function onwheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // A pinch comes with ctrlKey.
    event.preventDefault();
    zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 150), [event.clientX, event.clientY]);
  }

  pane.addEventListener("wheel", onwheel, { passive: false });
  panByDragging(pane);
  const watcher = new ResizeObserver(() => {
    room.width = pane.offsetWidth || room.width;
    resize();
  });
  watcher.observe(pane, { box: "border-box" });
  const actions = { in: () => zoom(ZOOM_STEP), out: () => zoom(1 / ZOOM_STEP), fit };
  const buttons = [
    iconButton(ZOOM_ICONS.out, "Zoom out", actions.out),
    iconButton(ZOOM_ICONS.in, "Zoom in", actions.in),
    iconButton(ZOOM_ICONS.fit, "Fit the graph", fit),
  ];
  return { pane, buttons, show, actions, close: () => watcher.disconnect() };
}
