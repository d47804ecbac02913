// The buttons and the slider that step through a tape, or play it.

const PLAY_MILLISECONDS = 900;
const PLAYER_ICONS = {
  first: "M3 3v8M11 3 6.5 7 11 11",
  back: "M9 3 4.5 7 9 11",
  play: "M4 2.5v9L11.5 7z",
  pause: "M4.5 3v8M9.5 3v8",
  next: "M5 3l4.5 4L5 11",
  last: "M11 3v8M3 3l4.5 4L3 11",
};

function positionText(steps, position) {
  if (position === 0) return "Inputs";
  const forward = steps.filter((step) => ["forward", "drop"].includes(step.sweep)).length;
  if (position <= forward) return `Forward ${position} of ${forward}`;
  return `Backward ${position - forward} of ${steps.length - 1 - forward}`;
}

/** `moved()` is called after each change of `position`. */
function makePlayer(moved) {
  let [steps, timer] = [[], null];
  const last = () => steps.length - 1;
  const buttons = {
    first: iconButton(PLAYER_ICONS.first, "First step", () => go(0)),
    back: iconButton(PLAYER_ICONS.back, "Step back", () => go(player.position - 1)),
    play: iconButton(PLAYER_ICONS.play, "Play", toggle),
    next: iconButton(PLAYER_ICONS.next, "Next step", () => go(player.position + 1)),
    last: iconButton(PLAYER_ICONS.last, "Last step", () => go(last())),
  };
  const slider = html("input", { type: "range", min: 0, "aria-label": "Step" });
  slider.addEventListener("input", () => go(Number(slider.value)));
  const counter = span("wb-tape-position");
  const element = div("wb-tape-player", ...Object.values(buttons), slider, counter);

  function setPosition(position) {
    player.position = slider.value = clamp(position, 0, last());
    counter.textContent = positionText(steps, player.position);
    for (const name of ["first", "back"]) buttons[name].ariaDisabled = player.position === 0;
    for (const name of ["next", "last"]) buttons[name].ariaDisabled = player.position === last();
  }

  function setPlaying(playing) {
    clearInterval(timer);
    timer = playing ? setInterval(() => advance(player.position + 1), PLAY_MILLISECONDS) : null;
    buttons.play.title = buttons.play.ariaLabel = playing ? "Pause" : "Play";
    buttons.play.querySelector("path").setAttribute("d", PLAYER_ICONS[playing ? "pause" : "play"]);
  }

  function advance(position) {
    setPosition(position);
    moved();
    if (player.position === last()) setPlaying(false);
  }

  function go(position) {
    setPlaying(false);
    advance(position);
  }

  function toggle() {
    setPlaying(timer === null);
    if (timer !== null) advance(player.position === last() ? 0 : player.position + 1);
  }

  const stepAt = (time) => steps.findLastIndex((step) => step.time <= time);

  /** Take a new list of steps, and stay at the same point of the computation. */
  function show(next) {
    const atEnd = player.position > 0 && player.position === last();
    const time = atEnd ? Infinity : (steps[player.position]?.time ?? -1);
    steps = next;
    slider.max = last();
    element.hidden = last() === 0;
    setPosition(stepAt(time));
  }

  const player = { element, position: 0, show, go, toggle, stepAt, close: () => setPlaying(false) };
  return player;
}
