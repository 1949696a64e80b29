// The reader's own state: which exams are flagged or have been opened. Only the exams' digests are stored.
const STORAGE_PREFIX = `sonolesion:${location.pathname}:`; // browsers share one storage among all file: URLs

class StoredExamSet {
  #keys = new Set();

  constructor(name, getKey) {
    this.getKey = getKey;
    this.storageKey = STORAGE_PREFIX + name;
    this.#load();
    addEventListener("storage", () => this.#load()); // the report is open in another tab too
  }

  #load() {
    try {
      this.#keys = new Set(JSON.parse(localStorage.getItem(this.storageKey)));
    } catch {
      // Storage is blocked, so the set lasts until the page is closed.
    }
  }

  has(exam) {
    return this.#keys.has(this.getKey(exam));
  }

  set(exam, isMember) {
    if (isMember) this.#keys.add(this.getKey(exam));
    else this.#keys.delete(this.getKey(exam));
    try {
      localStorage.setItem(this.storageKey, JSON.stringify([...this.#keys]));
    } catch {
      // As in #load.
    }
  }
}

const flaggedExams = new StoredExamSet("flagged", (exam) => exam.key);
// An exam counts as not opened after a later run has changed its category.
const openedExams = new StoredExamSet("opened", (exam) => `${exam.key} ${exam.risk_category}`);

/** Quote text. A leading apostrophe stops a spreadsheet program from evaluating it as a formula. */
function formatCsvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

function downloadExamList(listedExams) {
  const columns = {
    exam: (exam) => exam.id,
    first_source: (exam) => files[exam.views[0][0]].source,
    side: (exam) => exam.side,
    risk_category: (exam) => exam.risk_category,
    malignancy: (exam) => exam.malignancy,
    lesion_count: (exam) => exam.lesions.length,
    opened: (exam) => openedExams.has(exam),
    flagged: (exam) => flaggedExams.has(exam),
  };
  const rows = listedExams.map((exam) => Object.values(columns).map((getValue) => formatCsvCell(getValue(exam))));
  const lines = [Object.keys(columns), ...rows].map((cells) => cells.join(",") + "\r\n");
  const url = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  createElement("a", { href: url, download: "review.csv" }).click();
  URL.revokeObjectURL(url);
}
