// Drawing of a frame with its contours. A position is [file index, frame index]; a null frame means the key frame.
const ZOOM_CONTEXT = 1.7; // the side of a lesion's crop, as a multiple of its longer side

const resolvePosition = ([fileIndex, frameIndex]) => [fileIndex, frameIndex ?? files[fileIndex].key_frame];
const lesionMaps = new WeakMap();

function findLesion(exam, lesionId) {
  if (!lesionMaps.has(exam)) lesionMaps.set(exam, new Map(exam.lesions.map((lesion) => [lesion.id, lesion])));
  return lesionMaps.get(exam).get(lesionId);
}

/** Return the [x, y] vertices in display coordinates, whose pixels are square. */
function parseVertices(points, file) {
  const values = points.split(" ").map(Number);
  return values.flatMap((x, index) => (index % 2 ? [] : [[x, values[index + 1] * file.pixel_aspect]]));
}

function getImageBox(file) {
  const [x, y, width, height] = file.view_box;
  return [x, y * file.pixel_aspect, width, height * file.pixel_aspect];
}

/** Return a box of 4 by 3 around the vertices, shifted to lie within imageBox where it fits. */
function computeZoomBox(vertices, imageBox) {
  const bounds = [0, 1]
    .map((axis) => vertices.map((vertex) => vertex[axis]))
    .map((values) => [Math.min(...values), Math.max(...values)]);
  const [width, height] = bounds.map(([start, end]) => end - start);
  const side = Math.min(ZOOM_CONTEXT * Math.max(width, (height * 4) / 3), Math.max(imageBox[2], (imageBox[3] * 4) / 3));
  const size = [side, (side * 3) / 4];
  const origin = bounds.map(([start, end], axis) => {
    const slack = imageBox[axis + 2] - size[axis];
    return imageBox[axis] + (slack < 0 ? slack / 2 : clamp((start + end - size[axis]) / 2 - imageBox[axis], 0, slack));
  });
  return [...origin, ...size];
}

function createContourLabel(lesion, vertices, [left, top, width, height], isShort) {
  const fontSize = Math.max(width, height) / (isShort ? 13 : 36);
  const [x, y] = vertices.reduce((highest, vertex) => (vertex[1] < highest[1] ? vertex : highest));
  const attributes = {
    x,
    y: Math.max(y - fontSize / 2, top + fontSize),
    "font-size": fontSize,
    "text-anchor": x > left + width / 2 ? "end" : "start", // toward the center, so that the border does not clip it
  };
  const words = lesion ? [lesion.id, !isShort && lesion.risk_category] : [!isShort && "dropped"];
  return createSvgElement("text", attributes, words.filter(Boolean).join(" "));
}

function createFrameElement() {
  const svg = createSvgElement("svg", { class: "frame", role: "img" });
  const image = createSvgElement("image", {
    preserveAspectRatio: "none",
    onerror: () => svg.classList.add("missing"),
    onload: () => svg.classList.remove("missing"),
  });
  return fillElement(svg, {}, [image, createSvgElement("g")]);
}

/** Draw a frame into an element of createFrameElement. zoomLesion crops it; labels is "short", "full" or null. */
function drawFrame(svg, exam, position, { zoomLesion = null, labels = null } = {}) {
  const [fileIndex, frameIndex] = resolvePosition(position);
  const file = files[fileIndex];
  const imageBox = getImageBox(file);
  const [x, y, width, height] = imageBox;
  let viewBox = imageBox;
  const contours = file.polygons[frameIndex].map(([lesionId, points]) => {
    const lesion = findLesion(exam, lesionId);
    const vertices = parseVertices(points, file);
    if (lesion === zoomLesion) viewBox = computeZoomBox(vertices, imageBox);
    return createSvgElement(
      "g",
      { class: `contour ${lesion ? getRating(lesion) : "dropped"}` },
      createSvgElement("polygon", { points: vertices.join(" ") }),
      labels ? createContourLabel(lesion, vertices, imageBox, labels === "short") : null,
    );
  });
  fillElement(svg, { viewBox: viewBox.join(" "), "aria-label": `Ultrasound image ${getShortName(file)}` }, []);
  fillElement(svg.firstChild, { x, y, width, height, href: file.images[frameIndex] }, []);
  setChildren(svg.lastChild, contours);
  return svg;
}

const createFrame = (...parameters) => drawFrame(createFrameElement(), ...parameters);
