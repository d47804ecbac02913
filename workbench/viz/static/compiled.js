// The compiled view: both graphs, the kernels with the user's source, and the chosen kernel's code.

const MOST_BADGES = 6;
const KEYWORDS = /\b(?:for|in|if|else|def|return|while|not|and|or)\b/;

const part = (name, ...children) => div(`wb-compiled-${name}`, ...children);
const badge = (number) => html("span", { class: "wb-badge", style: kernelColor(number) }, String(number));
const percent = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const heading = (title, ...rest) => part("heading", span("wb-title", title), ...rest);

/** Python with its keywords and the names in registers marked. */
function marked(code, inRegisters) {
  const names = new Set(inRegisters);
  return code.split(/(\w+)/).map((word) => {
    if (names.has(word)) return span("wb-compiled-register", word);
    return KEYWORDS.test(word) ? span("wb-compiled-keyword", word) : word;
  });
}

function kernelRows(kernel, onclick) {
  const indent = (depth) => `--wb-depth: ${depth}`;
  const first = kernel.depth - kernel.headings.length;
  const around = kernel.headings.map((text, i) => html("div", { class: "wb-compiled-around", style: indent(first + i) }, text));
  const cells = [
    badge(kernel.number),
    html("span", { class: "wb-compiled-operators", title: kernel.operators }, kernel.operators),
    span("wb-compiled-shape", kernel.shape),
  ];
  if (kernel.share !== null) {
    const bar = html("span", { style: `width: ${100 * kernel.share}%` });
    cells.push(span("wb-compiled-bar", bar), span("wb-compiled-share", percent(kernel.share)));
  }
  const style = `${kernelColor(kernel.number)}; ${indent(kernel.depth)}`;
  return [...around, html("div", { class: "wb-compiled-kernel", role: "option", style, onclick }, ...cells)];
}

/** A line's text, and the badges of the kernels that it ended up in. */
function sourceCells(line, users) {
  const more = users.length > MOST_BADGES ? [span("wb-muted", `+${users.length - MOST_BADGES + 1}`)] : [];
  const badges = users.slice(0, MOST_BADGES - more.length).map((kernel) => badge(kernel.number));
  return [span("wb-source-text", line.text), ...badges, ...more];
}

/** The paths of a function that branches, each with the lines that asked for numbers and their answers. */
function pathsPanel({ paths, path_notes: notes }) {
  const cells = ([where, code, answers]) => [span("wb-muted", where), span("wb-compiled-condition", code), span("wb-compiled-answers", answers)];
  const row = (path) => {
    const conditions = path.more ? [...path.conditions, ["", path.more, ""]] : path.conditions;
    const name = html("span", { class: "wb-compiled-name", style: `grid-row: span ${conditions.length}` }, path.heading);
    return part(path.is_taken ? "path wb-taken" : "path", name, ...conditions.flatMap(cells));
  };
  const remark = span("wb-muted", "These arguments take the marked one, whose plan is below.");
  return part("paths", heading("Paths", remark), part("path-list", ...paths.map(row)), ...notes.map((note) => part("facts", note)));
}

function render({ model, el, signal }) {
  watchKernel({ model, el, signal }, loss, () => kernels.length && showCode());
  const data = model.get("_data");
  const { kernels, lines } = data;
  let [chosen, language] = [model.get("_chosen"), null];
  const answers = new Map();

  /** Of some kernels, choose the next after the chosen one, so that clicks go through them all. */
  function chooseAmong(numbers) {
    const next = numbers[(numbers.indexOf(kernels[chosen]?.number) + 1) % numbers.length];
    if (next) choose(kernels.findIndex((kernel) => kernel.number === next));
  }
  const usersOf = (index) => kernels.filter((kernel) => kernel.lines.includes(index));
  const chooseLine = (index) => chooseAmong(usersOf(index).map((kernel) => kernel.number));
  const describe = (box) => (box.line === null ? box.about : `${box.about}, line ${lines[box.line].number}`);
  const before = drawPictures(data.before, describe, (box) => chooseLine(box.line));
  const after = drawPictures(data.after, describe, (box) => chooseAmong(box.kernels));

  const kernelParts = kernels.map((kernel, i) => kernelRows(kernel, () => choose(i)));
  const list = html("div", { class: "wb-compiled-list", role: "listbox", "aria-label": "Kernels" }, ...kernelParts.flat());
  const source = div("wb-source");
  const lineRows = drawListing(source, lines, (line, index) => sourceCells(line, usersOf(index)));
  lineRows.forEach((row, index) => {
    row.classList.toggle("wb-used", usersOf(index).length > 0);
    row.addEventListener("click", () => chooseLine(index));
  });
  const [tabs, title, facts] = [div("wb-tabs"), span("wb-compiled-which"), part("facts")];
  const code = html("pre", { class: "wb-compiled-code" });
  const detail = part("detail", part("heading", title, tabs), code, facts);
  detail.hidden = !kernels.length;

  const paths = data.paths.length ? [pathsPanel(data)] : [];
  const graph = (name, { pane, width }, ...title) =>
    html("div", { class: `wb-compiled-${name}`, style: `flex-basis: ${Math.max(width + 16, 320)}px` }, heading(...title), pane);
  const root = viewRoot(
    "wb-compiled",
    div("wb-header", span("wb-title", data.title), span("wb-muted", data.summary)),
    ...paths,
    part(
      "graphs",
      graph("before", before, "As traced", span("wb-muted", data.passes)),
      graph("after", after, "After the passes", span("wb-muted", "numbered by kernel")),
    ),
    part("halves", part("kernels", heading("Kernels", span("wb-muted", data.timing)), list, source), detail),
    ...data.notes.map((note) => div("wb-note", note)),
    div(
      "wb-note wb-compiled-foot",
      part("traces", ...data.traces.map((trace) => html("div", {}, trace))),
      span("wb-compiled-keys", kernels.length ? "↓ ↑ choose a kernel, ← → its language" : ""),
    ),
  );

  function loss() {
    const others = new Set(kernels.flatMap((kernel) => kernel.languages.slice(1)));
    return others.size && `The ${[...others].join(" and ")} code needs Python.`;
  }

  /** The languages in which a kernel's code can be shown now. */
  const languagesOf = ({ languages, number }) =>
    languages.filter((name, i) => !i || !python.absence || answers.has(`${number} ${name}`));

  function showCode() {
    const kernel = kernels[chosen];
    const shown = languagesOf(kernel).includes(language) ? language : kernel.languages[0];
    const key = `${kernel.number} ${shown}`;
    if (shown === kernel.languages[0]) answers.set(key, { code: kernel.code });
    if (!answers.has(key)) model.send({ number: kernel.number, language: shown });
    const answer = answers.get(key) ?? { code: "Waiting for the notebook's kernel…", failed: true };
    const isPython = !answer.failed && !["LLVM", "PTX"].includes(shown);
    code.replaceChildren(...(isPython ? marked(answer.code, kernel.in_registers) : [answer.code]));
    code.classList.toggle("wb-failed", Boolean(answer.failed));
    code.scrollTo(0, 0);
    const button = (name) =>
      html("button", { tabindex: -1, "aria-pressed": name === shown, onclick: () => setLanguage(name) }, name);
    tabs.replaceChildren(...kernel.languages.map(button));
    kernel.languages.forEach((name, i) => setAvailable(tabs.children[i], languagesOf(kernel).includes(name)));
  }

  function setLanguage(name) {
    language = name;
    showCode();
    root.focus({ preventScroll: true });
  }

  function revealChosen() {
    reveal(list, list.querySelector(".wb-current"));
    for (const panel of [source, after.pane]) reveal(panel, panel.querySelector(".wb-current"));
  }

  function show() {
    const kernel = kernels[chosen];
    root.style.cssText = kernelColor(kernel.number);
    kernelParts.forEach((parts, i) => {
      parts.at(-1).classList.toggle("wb-current", i === chosen);
      parts.at(-1).setAttribute("aria-selected", i === chosen);
    });
    lineRows.forEach((row, index) => row.classList.toggle("wb-current", kernel.lines.includes(index)));
    for (const [box, element] of after.drawn) element.classList.toggle("wb-current", box.kernels.includes(kernel.number));
    title.replaceChildren(badge(kernel.number), span("wb-title", `Kernel ${kernel.number}`), span("wb-muted", kernel.time));
    const kept = kernel.in_registers.flatMap((name, i) => [i ? ", " : "", span("wb-compiled-register", name)]);
    facts.replaceChildren(html("div", {}, kernel.how), ...(kept.length ? [html("div", {}, "In registers, never stored: ", ...kept)] : []));
    showCode();
    revealChosen();
  }

  function choose(position) {
    chosen = clamp(position, 0, kernels.length - 1);
    show();
    model.set("_chosen", chosen);
    model.save_changes();
  }

  function cycleLanguage(by) {
    const languages = languagesOf(kernels[chosen]);
    setLanguage(languages.at((Math.max(0, languages.indexOf(language)) + by) % languages.length));
  }

  const keys = {
    ArrowDown: () => choose(chosen + 1),
    ArrowUp: () => choose(chosen - 1),
    Home: () => choose(0),
    End: () => choose(kernels.length - 1),
    ArrowRight: () => cycleLanguage(1),
    ArrowLeft: () => cycleLanguage(-1),
  };
  onKeys(root, () => (kernels.length ? keys : {}));

  function onanswer(answer) {
    answers.set(`${answer.number} ${answer.language}`, answer);
    if (answer.number === kernels[chosen].number && answer.language === language) showCode();
  }

  el.append(root);
  if (kernels.length) show();
  model.on("msg:custom", onanswer);
  // Nothing can be scrolled to until the page has given the view a size.
  const sizing = new ResizeObserver(() => {
    revealChosen();
    for (const panel of paths) reveal(panel.children[1], panel.querySelector(".wb-taken"));
  });
  sizing.observe(list);
  return () => {
    sizing.disconnect();
    model.off("msg:custom", onanswer);
  };
}

export default { render };
