// The lists of files that have no rating: failed, skipped, and those of another organ.
const FILE_LISTS = {
  failed: { title: "Failed", heading: "Files that failed. No exam includes them." },
  skipped: { title: "Skipped", heading: "Files that were skipped. No exam includes them." },
  not_breast: { title: "Not breast", heading: "Scans of another organ. They are not rated." },
};
files.forEach((file, index) => (file.index = index));
const filesByStatus = Object.groupBy(files, (file) => file.status);
const fileSection = getElement("files");
const fileTable = new PagedTable(fileSection, createFileRow, "file");

function createFileRow(file) {
  const link = file.exam
    ? createElement("a", { href: `#exam-${file.exam}-${file.index}` }, `Exam ${file.exam}`)
    : MISSING;
  const cells = [createFileName(file), capitalize(file.cause ?? ""), link];
  return createElement(
    "tr",
    {},
    cells.map((content) => createElement("td", {}, content)),
  );
}

function showFileList(status) {
  const search = fileSection.querySelector("input");
  search.value = "";
  search.oninput = () => {
    const matchesQuery = parseQuery(search.value);
    fileTable.setItems(
      (filesByStatus[status] ?? []).filter((file) => matchesQuery(normalizeText(`${file.source}\n${file.cause}`))),
    );
  };
  search.oninput();
  fileSection.querySelector("h2").textContent = FILE_LISTS[status].heading;
  fileSection.querySelector("h2").focus();
}
