// The page of one exam: its lesions and its views, beside the viewer.
const BATCH_SIZE = 48; // of lesion cards, views and links, since one study can hold thousands of images
const JOIN_SOURCES = { manifest: "joined by the manifest", header: "joined by their positions" };
const examsByPatient = Map.groupBy(exams, (exam) => exam.patient);
const viewer = new Viewer(markCurrentView);
let currentExam = null;
let currentLesionIndex = 0;

/** Append the first batch of items, and a button that appends the next. */
function appendBatch(parent, items, createItem, start = 0) {
  const end = Math.min(start + BATCH_SIZE, items.length);
  fillElement(
    parent,
    {},
    items.slice(start, end).map((item, index) => createItem(item, start + index)),
  );
  if (end === items.length) return;
  const button = parent.appendChild(
    createElement("button", { class: "more" }, `${formatInteger(items.length - end)} more…`),
  );
  button.onclick = () => {
    appendBatch(parent, items, createItem, end);
    (button.nextSibling.querySelector("button") ?? button.nextSibling).focus();
    button.remove();
    markCurrentView();
  };
}

function markCurrentView() {
  getElement("views")
    .querySelectorAll(".view")
    .forEach((button, index) => (button.ariaCurrent = index === viewer.viewIndex));
}

function describeView(view) {
  const frameCount = files[view[0]].images.length;
  if (view.length > 1) return `Sweep, ${formatCount(view.length, "file")}`;
  return frameCount > 1 ? `Clip, ${formatCount(frameCount, "frame")}` : "Still";
}

/** Return the position that represents a view: where its worst lesion is measured, or else a frame with a contour. */
function findKeyPosition(view) {
  const measuredLesion = currentExam.lesions.find((lesion) => view.includes(lesion.key_view[0]));
  const indices = view.filter((index) => files[index].polygons.some((frame) => frame.length));
  const candidates = indices.length ? indices : view;
  return measuredLesion?.key_view ?? [candidates[Math.floor(candidates.length / 2)], null];
}

function createViewButton(view, index) {
  const position = findKeyPosition(view);
  const file = files[position[0]];
  return createElement(
    "button",
    { class: "view", title: file.source, onclick: () => viewer.showPosition(position) },
    createFrame(currentExam, position, { labels: "short" }),
    createElement(
      "span",
      {},
      `${index + 1}. ${describeView(view)}`,
      file.status === "not_breast" ? ", not breast" : null,
    ),
    createElement(
      "small",
      { class: "print-only" },
      createFileName(file),
      file.notes.map((note) => `. ${capitalize(note)}`),
    ),
  );
}

function showLesion(index) {
  if (!currentExam.lesions.length) return;
  currentLesionIndex = (index + currentExam.lesions.length) % currentExam.lesions.length;
  viewer.showPosition(currentExam.lesions[currentLesionIndex].key_view);
  getElement("lesions").querySelectorAll("article")[currentLesionIndex]?.scrollIntoView({ block: "nearest" });
}

function showView(index) {
  viewer.showPosition(findKeyPosition(currentExam.views.at(index % currentExam.views.length)));
}

/** Return a button for each view of the lesion. In a sweep, it shows the frame of the measurement or the middle one. */
function createViewLinks(lesion) {
  const links = createElement("span", { class: "view-links" });
  const positionsByView = Map.groupBy(lesion.views, ([fileIndex]) => viewer.viewIndices.get(fileIndex));
  appendBatch(links, [...positionsByView], ([viewIndex, positions]) => {
    const position =
      positions.find(([index]) => index === lesion.key_view[0]) ?? positions[Math.floor(positions.length / 2)];
    return createElement(
      "button",
      { "aria-label": `Show view ${viewIndex + 1}`, onclick: () => viewer.showPosition(position) },
      `${viewIndex + 1}`,
    );
  });
  const remarks = [
    lesion.frame_count > positionsByView.size && formatCount(lesion.frame_count, "frame"),
    JOIN_SOURCES[lesion.joined_by],
  ];
  return [links, createElement("span", { class: "muted" }, remarks.filter(Boolean).join(", "))];
}

function createLesionCard(lesion, index) {
  const descriptors = Object.entries(lesion.descriptors).map(([name, term]) => [
    capitalize(formatTerm(name)),
    term && formatTerm(term),
  ]);
  const properties = [
    ["Malignancy", lesion.malignancy !== null && formatPercent(lesion.malignancy)],
    ["Confidence", formatPercent(lesion.confidence)],
    ["Size", formatSize(lesion)],
    ["Area", lesion.area_mm2 !== null && `${lesion.area_mm2.toFixed(1)} mm²`],
    ["Depth", lesion.depth_mm !== null && `${lesion.depth_mm.toFixed(1)} mm`],
    ...descriptors,
    ["Views", createViewLinks(lesion)],
  ].filter(([, value]) => value);
  return createElement(
    "article",
    { class: getRating(lesion) },
    createElement(
      "button",
      { class: "lesion", onclick: () => showLesion(index) },
      createElement("b", {}, `Lesion ${lesion.id}`),
      createBadge(getRating(lesion)),
      createFrame(currentExam, lesion.key_view, { zoomLesion: lesion }),
    ),
    createElement(
      "dl",
      {},
      properties.flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]),
    ),
  );
}

function createRelatedLink(exam) {
  const text = [`Exam ${exam.id}`, SIDE_TITLES[exam.side], RATING_TITLES[getRating(exam)]].filter(Boolean).join(", ");
  return createElement("a", { href: `#exam-${exam.id}` }, text);
}

function renderExamHeader(exam) {
  getElement("exam-title").textContent = [`Exam ${exam.id}`, SIDE_TITLES[exam.side] ?? "Side not given"].join(" · ");
  const malignancy = exam.malignancy === null ? null : `Malignancy ${formatPercent(exam.malignancy)}`;
  setChildren(getElement("exam-rating"), [createBadge(getRating(exam)), malignancy]);
  const relatedExams = exam.patient ? examsByPatient.get(exam.patient).filter((other) => other !== exam) : [];
  const links = relatedExams.slice(0, 3).map(createRelatedLink);
  const remainder =
    relatedExams.length > links.length ? `and ${formatInteger(relatedExams.length - links.length)} more` : null;
  setChildren(getElement("related"), links.length ? [`Patient ${exam.patient} also has`, ...links, remainder] : []);
  getElement("exam-warning").textContent = exam.has_unlisted_risk
    ? `Rated ${exam.risk_category} by a finding that is below the confidence threshold, and so is neither listed nor outlined.`
    : exam.is_breast === false
      ? capitalize(`${getFirstFile(exam).cause ?? "most frames show another organ"}. It is not rated.`)
      : "";
  const index = examTable.items.indexOf(exam);
  getElement("exam-position").textContent =
    index < 0 ? "Not in the filtered list" : `${formatInteger(index + 1)} of ${formatInteger(examTable.items.length)}`;
  getElement("previous-exam").disabled = index < 1;
  getElement("next-exam").disabled = index === examTable.items.length - 1;
  renderExamFlag();
}

function renderExamFlag() {
  const isFlagged = flaggedExams.has(currentExam);
  getElement("exam-flag").ariaPressed = isFlagged;
  getElement("exam-flag").firstChild.textContent = isFlagged ? "★ Flagged" : "☆ Flag";
}

/** Return the file that the search selects within the exam, or else the exam's key view. */
function findInitialPosition(exam) {
  const matchesQuery = parseQuery(getElement("search").value);
  const matches = exam.fileIndices.filter((index) => matchesQuery(normalizeText(files[index].source)));
  return !matches.length || matches.includes(exam.key_view[0]) ? exam.key_view : [matches[0], null];
}

/** fileIndex selects the file to show first, if the exam has it. */
function showExam(exam, fileIndex = null) {
  currentExam = exam;
  currentLesionIndex = 0;
  openedExams.set(exam, true);
  viewer.setExam(exam);
  renderExamHeader(exam);
  getElement("lesions-title").textContent = exam.lesions.length
    ? formatCount(exam.lesions.length, "lesion")
    : "No lesion listed";
  getElement("views-title").textContent = formatCount(exam.views.length, "view");
  for (const [id, items, createItem] of [
    ["lesions", exam.lesions, createLesionCard],
    ["views", exam.views, createViewButton],
  ]) {
    getElement(id).replaceChildren();
    appendBatch(getElement(id), items, createItem);
  }
  viewer.showPosition(exam.fileIndices.includes(fileIndex) ? [fileIndex, null] : findInitialPosition(exam));
  // The focus stays on Previous or Next, so that Enter repeats it.
  if (!document.activeElement.matches("#exam-controls :enabled")) getElement("exam-title").focus();
  scrollTo(0, 0);
}

/** Open a neighbor in the table's order. It replaces the history entry, so that Back returns to the table. */
function stepExam(step) {
  const exam = examTable.items[examTable.items.indexOf(currentExam) + step];
  if (!exam) return;
  history.replaceState(null, "", `#exam-${exam.id}`);
  showExam(exam);
}

getElement("previous-exam").onclick = () => stepExam(-1);
getElement("next-exam").onclick = () => stepExam(1);
getElement("exam-flag").onclick = () => {
  flaggedExams.set(currentExam, !flaggedExams.has(currentExam));
  renderExamFlag();
};
