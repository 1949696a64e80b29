// The table of exams: its rows, filters and sort order.
const examSection = getElement("exams");
const examTable = new PagedTable(examSection, createExamRow, "exam");
const BENIGN_TERMS = new Set(["oval", "round", "parallel", "circumscribed", "enhancement"]);
const compareText = new Intl.Collator("en", { numeric: true }).compare;

exams.forEach((exam, rank) => {
  exam.rank = rank;
  exam.fileIndices = exam.views.flat();
  exam.searchText = normalizeText(exam.fileIndices.map((index) => files[index].source).join("\n"));
});

const getFirstFile = (exam) => files[exam.fileIndices[0]];

// An exam whose value is null is last in both directions. So are sizes in pixels, which do not compare with millimeters.
const SORT_COLUMNS = {
  risk: { getValue: (exam) => -exam.rank, getGroup: (exam) => exam.risk_category === null, isDescending: true },
  malignancy: { getValue: (exam) => exam.malignancy, isDescending: true },
  id: { getValue: (exam) => exam.id },
  name: { getValue: (exam) => getFirstFile(exam).source },
  side: { getValue: (exam) => exam.side },
  files: { getValue: (exam) => exam.fileIndices.length, isDescending: true },
  lesions: { getValue: (exam) => exam.lesions.length, isDescending: true },
  size: {
    getValue: (exam) => exam.lesions[0]?.size[0] ?? null,
    getGroup: (exam) => exam.lesions[0].unit !== "mm",
    isDescending: true,
  },
  flag: { getValue: (exam) => Number(flaggedExams.has(exam)), isDescending: true },
};
let sortOrder = { name: "risk", isDescending: true };

function sortExams(unsortedExams) {
  const { getValue, getGroup = () => false } = SORT_COLUMNS[sortOrder.name];
  const sign = sortOrder.isDescending ? -1 : 1;
  const compareValues = (first, second) => (typeof first === "string" ? compareText(first, second) : first - second);
  return unsortedExams
    .map((exam) => ({ exam, value: getValue(exam), group: getValue(exam) === null ? 2 : getGroup(exam) }))
    .sort((first, second) => first.group - second.group || sign * compareValues(first.value, second.value))
    .map(({ exam }) => exam);
}

const listSelectedRatings = () =>
  [...examSection.querySelectorAll("#risk-filter :checked")].map((input) => input.value);

function matchesFinding(exam, finding) {
  if (finding === "lesion" || finding === "no_lesion") return exam.lesions.length > 0 === (finding === "lesion");
  const [name, term] = finding.split("=");
  return exam.lesions.some((lesion) => lesion.descriptors[name] === term);
}

/** "exam 12" and "patient 7" select by serial number, and files whose path has that phrase. Other words match paths. */
function parseExamQuery(query) {
  const [phrase, noun, number] = normalizeText(query.trim()).match(/^(exam|patient) (\d+)$/) ?? [];
  if (phrase)
    return (exam) => (noun === "exam" ? exam.id : exam.patient) === Number(number) || exam.searchText.includes(phrase);
  const matchesQuery = parseQuery(query);
  return (exam) => matchesQuery(exam.searchText);
}

/** Return the exams that pass all filters but the risk category. */
function filterExams() {
  const [query, side, finding, review] = ["search", "side-filter", "finding-filter", "review-filter"].map(
    (id) => getElement(id).value,
  );
  const matchesSearch = parseExamQuery(query);
  return exams.filter(
    (exam) =>
      matchesSearch(exam) &&
      (!side || (exam.side ?? "unknown") === side) &&
      (!finding || matchesFinding(exam, finding)) &&
      (!review || (review === "flagged" ? flaggedExams.has(exam) : !openedExams.has(exam))),
  );
}

function updateExamTable(pageIndex = 0) {
  const candidates = filterExams();
  const groups = Object.groupBy(candidates, getRating);
  for (const input of examSection.querySelectorAll("#risk-filter input")) {
    input.parentElement.lastChild.textContent = formatInteger(groups[input.value]?.length ?? 0);
  }
  const ratings = listSelectedRatings();
  examTable.setItems(
    sortExams(candidates.filter((exam) => !ratings.length || ratings.includes(getRating(exam)))),
    pageIndex,
  );
  for (const header of examSection.querySelectorAll("[data-sort]")) {
    header.ariaSort =
      header.dataset.sort !== sortOrder.name ? null : sortOrder.isDescending ? "descending" : "ascending";
  }
  const options = [...examSection.querySelectorAll("option:checked")].filter((option) => option.value);
  const query = getElement("search").value.trim();
  const filters = [
    ...ratings.map((rating) => RATING_TITLES[rating]),
    ...options.map((option) => option.text),
    query && `"${query}"`,
  ].filter(Boolean);
  getElement("filter-summary").textContent = filters.length ? `Filtered by: ${filters.join(", ")}` : "";
  updateProgress();
}

function updateProgress() {
  const [openedCount, flaggedCount] = [openedExams, flaggedExams].map(
    (set) => exams.filter((exam) => set.has(exam)).length,
  );
  getElement("progress").textContent = `${formatInteger(openedCount)} opened, ${formatInteger(flaggedCount)} flagged`;
}

function createDescriptorList(lesion) {
  const terms = Object.values(lesion.descriptors).filter((term) => term && term !== "none");
  return terms.map((term, index) =>
    createElement(
      "span",
      { class: BENIGN_TERMS.has(term) ? "muted" : null },
      formatTerm(term),
      index < terms.length - 1 ? ", " : null,
    ),
  );
}

function createFlagButton(exam) {
  const button = createElement("button", {
    class: "flag",
    "aria-label": `Flag exam ${exam.id}`,
    "aria-pressed": flaggedExams.has(exam),
  });
  button.onclick = (event) => {
    event.stopPropagation();
    flaggedExams.set(exam, !flaggedExams.has(exam));
    button.ariaPressed = flaggedExams.has(exam);
    updateProgress();
  };
  return button;
}

function createExamRow(exam, isPrinting) {
  const [lesion] = exam.lesions;
  const link = createElement("a", { href: `#exam-${exam.id}` }, `Exam ${exam.id}`);
  const createCell = (className, ...children) => createElement("td", { class: className }, ...children);
  const findingText = exam.has_unlisted_risk
    ? createElement("strong", {}, "Rated by an unlisted finding")
    : lesion
      ? createDescriptorList(lesion)
      : createElement("span", { class: "muted" }, "No lesion listed");
  return createElement(
    "tr",
    {
      "data-exam": exam.id,
      class: `${getRating(exam)} ${openedExams.has(exam) ? "opened" : "unopened"}`,
      onclick: (event) => event.target !== link && getSelection().isCollapsed && link.click(),
    },
    createCell(null, createBadge(getRating(exam))),
    createCell(
      "malignancy",
      createElement("span", {}, formatPercent(exam.malignancy)),
      exam.malignancy === null ? null : createElement("i", { style: `--value: ${exam.malignancy}` }),
    ),
    createCell("screen-only thumbnail", isPrinting ? null : createFrame(exam, exam.key_view, { zoomLesion: lesion })),
    createCell(
      "exam-id",
      link,
      exam.patient ? createElement("small", { class: "muted" }, `Patient ${exam.patient}`) : null,
    ),
    createCell("name", createFileName(getFirstFile(exam))),
    createCell(null, SIDE_TITLES[exam.side] ?? MISSING),
    createCell("number", formatInteger(exam.fileIndices.length)),
    createCell("number", formatInteger(exam.lesions.length)),
    createCell("number", lesion ? formatSize(lesion) : MISSING),
    createCell("descriptors", findingText),
    createCell(null, createFlagButton(exam)),
  );
}

/** Show the page that has the listed exam at index, and focus its link. */
function focusExamRow(index) {
  index = clamp(index, 0, examTable.items.length - 1);
  if (Math.floor(index / PAGE_SIZE) !== examTable.pageIndex) examTable.showPage(Math.floor(index / PAGE_SIZE));
  const row = examSection.querySelector("tbody").rows[index % PAGE_SIZE];
  row?.querySelector("a").focus({ preventScroll: true });
  row?.scrollIntoView({ block: "nearest" });
}

function moveRowFocus(step) {
  const row = document.activeElement.closest("tr[data-exam]");
  focusExamRow(examTable.pageIndex * PAGE_SIZE + (row ? row.sectionRowIndex + step : 0));
}

function initializeExamTable() {
  const ratings = new Set(exams.map(getRating));
  for (const rating of Object.keys(RATING_TITLES).filter((rating) => ratings.has(rating))) {
    const input = createElement("input", { type: "checkbox", value: rating });
    getElement("risk-filter").append(
      createElement("label", { class: rating }, input, createBadge(rating), createElement("b")),
    );
  }
  const descriptors = exams.flatMap((exam) => exam.lesions.map((lesion) => lesion.descriptors));
  for (const name of Object.keys(descriptors[0] ?? {})) {
    const terms = [...new Set(descriptors.map((values) => values[name]))]
      .filter((term) => term && term !== "none")
      .sort();
    const options = terms.map((term) =>
      createElement("option", { value: `${name}=${term}` }, capitalize(formatTerm(term))),
    );
    if (terms.length)
      getElement("finding-filter").append(createElement("optgroup", { label: capitalize(formatTerm(name)) }, options));
  }
  for (const header of examSection.querySelectorAll("[data-sort]")) {
    header.onclick = () => {
      const name = header.dataset.sort;
      sortOrder = {
        name,
        isDescending: name === sortOrder.name ? !sortOrder.isDescending : Boolean(SORT_COLUMNS[name].isDescending),
      };
      updateExamTable();
    };
  }
  fillElement(
    getElement("filters"),
    {
      oninput: (event) => event.target.type === "search" && updateExamTable(),
      onchange: (event) => event.target.type !== "search" && updateExamTable(),
      onreset: () => setTimeout(updateExamTable), // the event precedes the reset
      onsubmit: (event) => {
        event.preventDefault();
        focusExamRow(0);
      },
    },
    [],
  );
  getElement("download").onclick = () => downloadExamList(examTable.items);
  updateExamTable();
}
