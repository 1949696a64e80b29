// Navigation by the URL's fragment, and the keyboard shortcuts.
const SHORTCUTS = {
  exams: {
    j: () => moveRowFocus(1),
    k: () => moveRowFocus(-1),
    arrowdown: () => moveRowFocus(1),
    arrowup: () => moveRowFocus(-1),
    f: () => document.activeElement.closest("tr")?.querySelector(".flag")?.click(),
    "/": () => getElement("search").select(),
  },
  files: {
    escape: () => getElement("back").click(),
    "/": () => fileSection.querySelector("input").select(),
  },
  exam: {
    j: () => stepExam(1),
    k: () => stepExam(-1),
    escape: () => getElement("back").click(),
    f: () => getElement("exam-flag").click(),
    c: () => getElement("contours").click(),
    p: () => getElement("play").click(),
    l: (event) => showLesion(currentLesionIndex + (event.shiftKey ? -1 : 1)),
    v: (event) => showView(viewer.viewIndex + (event.shiftKey ? -1 : 1)),
    arrowleft: () => viewer.seek(viewer.positionIndex - 1),
    arrowright: () => viewer.seek(viewer.positionIndex + 1),
  },
};
let sectionId = null;

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || getElement("help").open) return;
  if (event.target.matches("select, [type=search]")) return;
  const action =
    event.key === "?" ? () => getElement("help").showModal() : SHORTCUTS[sectionId][event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action(event);
}

/** Refresh the table, and focus the exam that was open or, if the filters now exclude it, the first listed after it. */
function returnToTable() {
  const successors = examTable.items.slice(Math.max(examTable.items.indexOf(currentExam), 0));
  updateExamTable(examTable.pageIndex);
  const listedExams = new Set(examTable.items);
  focusExamRow(examTable.items.indexOf(successors.find((exam) => listedExams.has(exam))));
}

function showRoute() {
  const route = location.hash.slice(1);
  const [, examId, fileIndex] = route.match(/^exam-(\d+)(?:-(\d+))?$/)?.map(Number) ?? [];
  const exam = examsById.get(examId);
  const previousSectionId = sectionId;
  sectionId = exam ? "exam" : Object.hasOwn(FILE_LISTS, route) ? "files" : "exams";
  viewer.setPlaying(false);
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== sectionId;
  for (const link of getElement("sections").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === (sectionId === "files" ? location.hash : "#table") ? "page" : null;
  }
  if (exam) showExam(exam, fileIndex);
  else if (sectionId === "files") showFileList(route);
  else if (previousSectionId === "exam") returnToTable();
}

function renderHeader() {
  const createLink = (route, title, count) =>
    createElement(
      "a",
      { href: `#${route}`, class: route === "failed" && count ? "alert" : null },
      `${title} `,
      createElement("b", {}, formatInteger(count)),
    );
  const fileLinks = Object.entries(FILE_LISTS).map(([status, { title }]) =>
    createLink(status, title, filesByStatus[status]?.length ?? 0),
  );
  setChildren(getElement("sections"), [
    createLink("table", "Exams", exams.length),
    createElement("span", { class: "muted" }, "Files:"),
    ...fileLinks,
  ]);
  const lesionCount = exams.reduce((count, exam) => count + exam.lesions.length, 0);
  const totals = `${formatCount(lesionCount, "lesion")} in ${formatCount(files.length, "file")}`;
  setChildren(getElement("totals"), [
    totals,
    commonDirectory ? [" from ", createElement("bdi", {}, commonDirectory)] : null,
  ]);
}

history.scrollRestoration = "manual";
renderHeader();
initializeExamTable();
showRoute();
addEventListener("hashchange", showRoute);
addEventListener("keydown", handleKey);
getElement("show-help").onclick = () => getElement("help").showModal();
