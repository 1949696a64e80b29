// Loads each SEG of a JSON list with @cornerstonejs/adapters, and writes its label map to SEG.labels, a byte a pixel.
import { readFileSync, writeFileSync } from "node:fs";

import { adaptersSEG } from "@cornerstonejs/adapters";
import { metaData } from "@cornerstonejs/core";

for (const { segPath, instanceUid, shape, orientation } of JSON.parse(readFileSync(0, "utf8"))) {
  const [frameCount, rows, columns] = shape;
  const imageIds = Array.from({ length: frameCount }, (_, index) => `wadors:/${instanceUid}/frames/${index + 1}`);
  const modules = {
    imagePlaneModule: {
      rows,
      columns,
      rowCosines: orientation.slice(0, 3),
      columnCosines: orientation.slice(3),
      imageOrientationPatient: orientation,
      imagePositionPatient: [0, 0, 0],
      rowPixelSpacing: 1,
      columnPixelSpacing: 1,
    },
    generalSeriesModule: {},
    generalImageModule: { sopInstanceUID: instanceUid },
    instance: { SOPInstanceUID: instanceUid, Rows: rows, Columns: columns },
  };
  metaData.addProvider((type, imageId) => (imageIds.includes(imageId) ? modules[type] : undefined));
  const { buffer } = new Uint8Array(readFileSync(segPath));
  const { labelMapImages } = await adaptersSEG.Cornerstone3D.Segmentation.createFromDICOMSegBuffer(imageIds, buffer, {
    metadataProvider: metaData,
  });
  writeFileSync(`${segPath}.labels`, Buffer.concat(labelMapImages.flat().map((image) => image.getPixelData())));
}
