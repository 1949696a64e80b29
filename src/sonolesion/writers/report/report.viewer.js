// The large image of an exam. It shows one view: a still, a cine, or the files of a sweep.
const FRAMES_PER_SECOND = 15;
const PRELOADED_FRAME_COUNT = 4;

class Viewer {
  #frameElement = getElement("stage").appendChild(createFrameElement());
  #timer = null;
  viewIndex = -1;

  /** onViewChange is called after another view has been shown. */
  constructor(onViewChange) {
    this.onViewChange = onViewChange;
    getElement("slider").oninput = (event) => this.seek(event.target.valueAsNumber);
    getElement("play").onclick = () => this.setPlaying(this.#timer === null);
  }

  setExam(exam) {
    this.exam = exam;
    this.viewIndex = -1;
    this.viewIndices = new Map(
      exam.views.flatMap((view, viewIndex) => view.map((fileIndex) => [fileIndex, viewIndex])),
    );
    // A new element, because an image element shows its old content until the new one has loaded.
    this.#frameElement = createFrameElement();
    getElement("stage").replaceChildren(this.#frameElement);
  }

  showPosition(position) {
    const [fileIndex, frameIndex] = resolvePosition(position);
    if (this.viewIndices.get(fileIndex) !== this.viewIndex) {
      this.viewIndex = this.viewIndices.get(fileIndex);
      this.positions = this.exam.views[this.viewIndex].flatMap((index) =>
        files[index].images.map((_, frame) => [index, frame]),
      );
      getElement("player").hidden = this.positions.length === 1;
      getElement("slider").max = this.positions.length - 1;
      this.#drawTimeline();
      this.onViewChange();
    }
    this.seek(this.positions.findIndex(([index, frame]) => index === fileIndex && frame === frameIndex));
  }

  seek(positionIndex) {
    this.setPlaying(false);
    this.#draw(clamp(positionIndex, 0, this.positions.length - 1));
  }

  setPlaying(isPlaying) {
    clearInterval(this.#timer);
    const drawNextFrame = () => this.#draw((this.positionIndex + 1) % this.positions.length);
    this.#timer = isPlaying && this.positions.length > 1 ? setInterval(drawNextFrame, 1000 / FRAMES_PER_SECOND) : null;
    getElement("play").firstChild.textContent = this.#timer === null ? "Play" : "Pause";
  }

  #draw(positionIndex) {
    this.positionIndex = getElement("slider").value = positionIndex;
    const position = this.positions[positionIndex];
    const file = files[position[0]];
    drawFrame(this.#frameElement, this.exam, position, { labels: "full" });
    getElement("frame-position").textContent = `Frame ${positionIndex} (0 to ${this.positions.length - 1})`;
    const rating =
      file.malignancy === null
        ? null
        : `This file alone: ${[file.risk_category, formatPercent(file.malignancy)].filter(Boolean).join(", ")}`;
    const notes = [rating, ...file.notes]
      .filter(Boolean)
      .map((note) => createElement("small", { class: "muted" }, capitalize(note)));
    setChildren(getElement("caption"), [createFileName(file), ...notes]);
    for (const [index, frame] of this.positions.slice(positionIndex + 1, positionIndex + 1 + PRELOADED_FRAME_COUNT)) {
      new Image().src = files[index].images[frame];
    }
  }

  /** Mark the frames that show each lesion, in one row for each. */
  #drawTimeline() {
    const occurrences = this.positions.flatMap(([index, frame], x) =>
      files[index].polygons[frame].map(([lesionId]) => ({ lesionId, x })),
    );
    const tracks = Map.groupBy(
      occurrences.filter(({ lesionId }) => lesionId !== null),
      ({ lesionId }) => lesionId,
    );
    const paths = [...tracks].map(([lesionId, track], y) =>
      createSvgElement("path", {
        class: getRating(findLesion(this.exam, lesionId)),
        d: track.map(({ x }) => `M${x} ${y}h1v.75h-1z`).join(""),
      }),
    );
    getElement("timeline").setAttribute("viewBox", `0 0 ${this.positions.length} ${Math.max(tracks.size, 2)}`);
    setChildren(getElement("timeline"), paths);
  }
}
