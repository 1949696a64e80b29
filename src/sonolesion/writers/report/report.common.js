// The data, and DOM and text helpers. report.html concatenates the scripts into one module.
// Text from files is inserted only as text nodes and attribute values, never as markup.
const getElement = (id) => document.getElementById(id);
const { files, exams } = JSON.parse(getElement("content").textContent);
const examsById = new Map(exams.map((exam) => [exam.id, exam]));

const PAGE_SIZE = 50;
const MISSING = "–";
const RATING_TITLES = {
  high: "High",
  suspicious: "Suspicious",
  intermediate: "Intermediate",
  low: "Low",
  unrated: "No category",
  not_breast: "Not breast",
};
const SIDE_TITLES = { left: "Left", right: "Right", both: "Both sides" };

/** Set attributes, of which those named on* are listeners, and append children. Null values are skipped. */
function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null) element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child !== null) element.append(child);
  return element;
}

const createElement = (tag, attributes = {}, ...children) =>
  fillElement(document.createElement(tag), attributes, children);
const createSvgElement = (tag, attributes = {}, ...children) =>
  fillElement(document.createElementNS(getElement("timeline").namespaceURI, tag), attributes, children);

function setChildren(parent, children) {
  parent.replaceChildren();
  fillElement(parent, {}, children);
}

const clamp = (value, minimum, maximum) => Math.max(Math.min(value, maximum), minimum);
const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const normalizeText = (text) => text.normalize("NFKC").toLowerCase().replaceAll("\\", "/");
const formatInteger = (value) => value.toLocaleString("en-US");
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatTerm = (term) => term.replaceAll("_", "\u00a0"); // no line break may separate "not" from its term

function formatPercent(value) {
  if (value === null) return MISSING;
  return value < 0.01 ? "<1%" : value > 0.99 ? ">99%" : Math.round(100 * value) + "%";
}

function formatSize({ size, unit }) {
  return `${size.map((value) => value.toFixed(unit === "mm" ? 1 : 0)).join(" × ")} ${unit}`;
}

/** Return the key in RATING_TITLES of an exam, a lesion or a file. */
function getRating(item) {
  return item.risk_category ?? (item.is_breast === false || item.status === "not_breast" ? "not_breast" : "unrated");
}

const createBadge = (rating) => createElement("span", { class: `badge ${rating}` }, RATING_TITLES[rating]);

/** Return a predicate for normalized text that contains every word of the query. */
function parseQuery(query) {
  const words = normalizeText(query).split(/\s+/);
  return (text) => words.every((word) => text.includes(word));
}

function findCommonDirectory(paths) {
  let prefix = paths[0] ?? "";
  for (const path of paths) while (!path.startsWith(prefix)) prefix = prefix.slice(0, -1);
  return prefix.replace(/[^/\\]*$/, "");
}

const commonDirectory = findCommonDirectory(files.map((file) => file.source));
const getShortName = (file) => file.source.slice(commonDirectory.length);

function createFileName(file) {
  const parts = getShortName(file)
    .split(/(?<=[/\\])/)
    .flatMap((part) => [part, createElement("wbr")]);
  return createElement("bdi", { class: "file-name", title: file.source }, parts);
}

/** The table of a section. Only one page of its items is in the DOM, except while printing. */
class PagedTable {
  items = [];
  pageIndex = 0;

  constructor(section, createRow, noun) {
    Object.assign(this, { section, createRow, noun });
    for (const [name, step] of [
      ["previous", -1],
      ["next", 1],
    ]) {
      section.querySelector(`.${name}`).onclick = () => {
        this.showPage(this.pageIndex + step);
        section.querySelector("tbody a")?.focus();
        scrollTo(0, 0);
      };
    }
    addEventListener("beforeprint", () => section.hidden || this.#renderRows(0, this.items.length, true));
    addEventListener("afterprint", () => section.hidden || this.showPage(this.pageIndex));
  }

  setItems(items, pageIndex = 0) {
    this.items = items;
    this.showPage(pageIndex);
  }

  showPage(pageIndex) {
    this.pageIndex = clamp(pageIndex, 0, Math.ceil(this.items.length / PAGE_SIZE) - 1);
    const start = this.pageIndex * PAGE_SIZE;
    this.#renderRows(start, Math.min(start + PAGE_SIZE, this.items.length), false);
  }

  #renderRows(start, end, isPrinting) {
    const rows = this.items.slice(start, end).map((item) => this.createRow(item, isPrinting));
    setChildren(this.section.querySelector("tbody"), rows);
    this.section.querySelector(".previous").disabled = start === 0;
    this.section.querySelector(".next").disabled = end === this.items.length;
    this.section.querySelector("output").textContent = rows.length
      ? `${formatInteger(start + 1)} to ${formatInteger(end)} of ${formatCount(this.items.length, this.noun)}`
      : `No ${this.noun} matches`;
  }
}
