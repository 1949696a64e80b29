"""Replays of MONAI Label's viewer plugins: the requests that they send, and how they read the responses.

They follow ``plugins/slicer/MONAILabel/MONAILabel.py`` and ``plugins/ohifv3/extensions/monai-label`` of MONAI Label's
commit b92780e. Comments name the plugins' methods. SimpleITK stands in for Slicer's scene.
"""

import hashlib
import json
from pathlib import Path

import nrrd
import numpy as np
import requests
import SimpleITK


def resample_onto(mask_path, source):
    """Return the ``(frames, rows, columns)`` mask that a viewer displays on the ITK image ``source``."""
    image = SimpleITK.Resample(SimpleITK.ReadImage(mask_path), source, interpolator=SimpleITK.sitkNearestNeighbor)
    return SimpleITK.GetArrayFromImage(image).reshape(-1, source.GetHeight(), source.GetWidth())


def convert_to_volume(image):
    """Return ``image`` with three dimensions, as in Slicer's scene."""
    return image if image.GetDimension() == 3 else SimpleITK.JoinSeries([image])


def build_label_map(values, source):
    """Return ``(frames, rows, columns)`` values on the grid of ``source``, as ExportSegmentsToLabelmapNode does."""
    image = SimpleITK.GetImageFromArray(values.astype(np.int16))
    image.CopyInformation(convert_to_volume(source))
    return image


def write_segmentation(path, segments, source):
    """Write masks by name as Slicer saves overlapping segments: a layer each, cropped to their extent."""
    layers = np.stack([mask.T for mask in segments.values()]).astype(np.uint8)
    start, end = (function(np.argwhere(layers.any(axis=0)), axis=0) for function in (np.min, np.max))
    source = convert_to_volume(source)
    axes = np.reshape(source.GetDirection(), (3, 3)) * source.GetSpacing()
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([np.full(3, np.nan), axes.T]),
        "space origin": source.TransformIndexToPhysicalPoint(start.tolist()),
        "Segmentation_ReferenceImageExtentOffset": " ".join(map(str, start)),
    }
    for index, name in enumerate(segments):
        fields = {"ID": name, "Name": name, "LabelValue": 1, "Layer": index}
        header |= {f"Segment{index}_{key}": value for key, value in fields.items()}
    nrrd.write(str(path), layers[:, *map(slice, start, end + 1, strict=True)], header)
    return path


class SlicerPlugin:
    """The plugin sends its requests through a copy of MONAI Label's Python ``client``."""

    def __init__(self, client, directory):
        self.client, self.directory = client, directory
        self.fetch_info()

    def fetch_info(self):
        assert not self.client.auth_enabled()
        self.info = self.client.info()

    def list_models(self, *types):
        return [name for name, model in self.info["models"].items() if model["type"] in types]

    def get_options(self, section, name):  # getParamsFromConfig
        options = self.info[section][name].get("config", {})
        return {key: value[0] if isinstance(value, list) else value for key, value in options.items()}

    def open_next_sample(self, strategy):  # onNextSampleButton, with the server on another machine
        sample = self.client.next_sample(strategy, self.get_options("strategies", strategy))
        content = self.open_scan(sample["id"], sample["name"])
        assert sample["checksum"] == f"SHA256:{hashlib.sha256(content).hexdigest()}"
        return sample

    def open_scan(self, image_id, name=None):
        response = requests.get(f"{self.client.url}/datastore/image", {"image": image_id}, timeout=60)
        path = self.directory / (name or Path(image_id).name)
        path.write_bytes(response.content)
        self.image_id, self.source = image_id, SimpleITK.ReadImage(path)
        return response.content

    def infer(self, model, parameters):  # MONAILabelLogic.infer
        parameters = parameters | {"result_extension": ".nrrd", "result_dtype": "uint8"}
        path, self.result = self.client.infer(model, self.image_id, parameters)
        return json.loads(Path(path).read_text()) if path.endswith(".json") else resample_onto(path, self.source)

    def segment(self, model=None, **options):  # onClickSegmentation
        model = model or self.list_models("segmentation", "detection")[0]
        return self.infer(model, self.get_options("models", model) | options)

    def click(self, foreground, background=(), *, frame, roi=None):  # onClickDeepgrow
        (model,) = self.list_models("deepgrow", "deepedit")
        assert self.info["models"][model]["dimension"] == 2
        parameters = {
            "label": "lesion",
            "foreground": [point for point in foreground if not frame or point[2] == frame],
            "background": [point for point in background if not frame or point[2] == frame],
            **self.get_options("models", model),
            **({"roi": roi} if roi else {}),
            "slice": frame,
        }
        return self.infer(model, parameters)

    def save_label(self, values, extension=".nii.gz"):  # onSaveLabel
        path = self.directory / f"label{extension}"
        SimpleITK.WriteImage(build_label_map(values, self.source), path)
        label_info = [{"name": name, "idx": index} for index, name in enumerate(self.info["labels"], 1)]
        self.submit(path, label_info, self.list_models("segmentation")[0])

    def submit(self, path, label_info, model):
        self.client.save_label(self.image_id, str(path), params={"label_info": label_info, "model": model})
        self.fetch_info()

    def train(self, model, **options):  # onTraining
        self.client.train_start(model, self.get_options("trainers", model) | options)


class OhifPlugin:
    """The plugin's MonaiLabelClient, in a page of ``origin``. ``shape`` is that of the display set's label map."""

    def __init__(self, url, origin):
        self.url, self.origin = url, origin
        self.info = self.send("GET", "info/").json()

    def send(self, method, path, **options):
        headers = {"Origin": self.origin, "Sec-Fetch-Site": "same-site"}
        response = requests.request(method, f"{self.url}/{path}", headers=headers, timeout=300, **options)
        assert response.status_code == 200, response.text
        assert response.headers["Access-Control-Allow-Origin"] in ("*", self.origin)
        return response

    def select_model(self, model_type):
        return next(name for name, model in self.info["models"].items() if model["type"] == model_type)

    def infer(self, model, series_uid, shape, parameters):
        parameters |= {"result_extension": ".nrrd", "result_dtype": "uint8", "result_compress": False}
        form = {"params": (None, json.dumps(parameters | {"restore_label_idx": False}))}
        content = self.send(
            "POST", f"infer/{model}", params={"image": series_uid, "output": "image"}, files=form
        ).content
        header, _, buffer = content.partition(b"\n\n")  # updateView ignores the geometry
        assert b"encoding: raw" in header
        return np.frombuffer(buffer, np.uint8).reshape(shape)

    def segment(self, series_uid, shape):  # AutoSegmentation.onSegmentation
        return self.infer(self.select_model("segmentation"), series_uid, shape, {})

    def click(self, series_uid, shape, foreground, background=()):  # PointPrompts.onRunInference
        frame = (foreground or background)[-1][2]
        points = {"foreground": foreground, "background": background}
        parameters = {name: [point for point in values if point[2] == frame] for name, values in points.items()}
        return self.infer(self.select_model("deepgrow"), series_uid, shape, parameters)

    def save_label(self, series_uid, values):
        form = {"params": (None, "{}"), "label": ("label.bin", values.astype(np.uint8).tobytes())}
        self.send("PUT", "datastore/label", params={"image": series_uid}, files=form)

    def get_next_sample(self):  # onClickNextSample
        return self.send("POST", "activelearning/random", json={}).json()

    def train(self, options):  # onClickUpdateModel
        return self.send("POST", "train/", json=options).json()
