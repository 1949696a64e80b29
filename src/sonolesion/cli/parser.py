"""The arguments of the ``sonolesion`` command."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import __version__
from ..bundles import DEFAULT_BUNDLE, list_bundle_names
from . import commands

_MAX_PORT = 65535
_REPEATED: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_BUNDLE_HELP = "a bundle's name or directory"


def parse_non_negative_integer(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a non-negative integer")
    return int(text)


def parse_port(text: str) -> int:
    if parse_non_negative_integer(text) > _MAX_PORT:
        raise ArgumentTypeError(f"{text} is greater than the maximum port, {_MAX_PORT}")
    return int(text)


def parse_assignment(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise ArgumentTypeError(f"{text!r} is not of the form SETTING=VALUE")
    return name, value


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="sonolesion",
        description="Detect, segment and measure breast lesions in ultrasound. For research; not a medical device.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, command: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(command=command, log_file=None)
        return subparser

    predict = add_command("predict", commands.run_predict, "detect, segment and measure lesions; resumes if run again")
    predict.add_argument("inputs", nargs="+", metavar="INPUT", help="scans, directories of them, or a DICOMweb URL")
    predict.add_argument("--output", required=True, metavar="OUT", help="the directory for the findings and tables")
    predict.add_argument(
        "--manifest", metavar="TABLE", help="a table with the column image, and any of patient, study, side and lesion"
    )
    predict.add_argument("--formats", default="png,html", help="any of png,nifti,seg,sr,html (default: %(default)s)")
    predict.add_argument("--threshold", type=float, help="the minimum confidence to report, from 0 to 1")
    predict.add_argument("--spacing-mm", metavar="X[,Y]", help="the pixel size of files that have no calibration")
    predict.add_argument(
        "--include-secondary-captures", action="store_true", default=None, help="also read DICOM secondary captures"
    )
    predict.add_argument("--device", help="cpu, cuda or cuda:1 (default: CUDA if available)")
    predict.add_argument("--batch-size", type=int)
    archive = predict.add_argument_group(
        "DICOMweb", "Credentials go in SONOLESION_DICOMWEB_TOKEN, or SONOLESION_DICOMWEB_USERNAME and _PASSWORD."
    )
    archive.add_argument(
        "--study",
        dest="studies",
        action="append",
        metavar="FILTER",
        help="a Study Instance UID, KEYWORD=VALUE such as StudyDate=20250101-20250131, or 'all'; may be repeated",
    )
    archive.add_argument(
        "--store", action="store_true", default=None, help="send a SEG and an SR for each scan to the archive"
    )
    archive.add_argument(
        "--keep-downloads", action="store_true", default=None, help="keep the scans in OUT for later runs"
    )

    check = add_command("check", commands.run_check, "summarize a labeled data set, and list its invalid files")
    check.add_argument("data", nargs="+", metavar="DATA", help="a data set's directory, manifest or datalist")
    check.add_argument("--mask-labels", "--mask_labels", metavar="LABELS", help="the mask labels that are lesion")

    train = add_command("train", commands.run_train, "train a bundle; resumes if run again")
    train.add_argument("bundle", metavar="NAME", help=_BUNDLE_HELP)
    finetune = add_command(
        "finetune", commands.run_finetune, "continue training from weights, and score before and after"
    )
    evaluate = add_command(
        "evaluate", commands.run_evaluate, "score weights against masks or diagnoses, on images that did not train them"
    )
    for subparser, output_metavar in ((train, "RUN"), (finetune, "RUN"), (evaluate, "OUT")):
        subparser.add_argument("--data", required=True, action="append", help="a data set; may be repeated")
        subparser.add_argument("--output", required=True, metavar=output_metavar, help="the output directory")
        subparser.add_argument(
            "--overlay",
            dest="overlays",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="a config overlay",
        )
        subparser.add_argument("settings", nargs="*", type=parse_assignment, metavar="SETTING=VALUE")
    evaluate.add_argument("--diagnoses", metavar="TABLE", help="diagnoses of the scans in DATA, which need no masks")
    evaluate.add_argument(
        "--by", action="append", metavar="COLUMN", help="also score each value of a column; may be repeated"
    )
    evaluate.add_argument("--manifest", metavar="TABLE", help="the patient, study, side or lesion of each image")
    evaluate.add_argument(
        "--diagnosis-column", metavar="COLUMN", help="default: one such as 'diagnosis' or 'pathology'"
    )
    evaluate.add_argument(
        "--diagnosis-map",
        action="append",
        metavar="VALUE=CLASS",
        help="read a value of that column as malignant, benign, normal or unknown; may be repeated",
    )
    for subparser in (predict, finetune, evaluate):
        help_text = f"{_BUNDLE_HELP} (default: the checkpoint's bundle, or {DEFAULT_BUNDLE})"
        subparser.add_argument("--bundle", metavar="NAME", help=help_text)

    phantoms = add_command("phantoms", commands.run_phantoms, "write simulated DICOM with masks and known lesion sizes")
    phantoms.add_argument("directory", metavar="DIR", help="a new or empty directory")
    phantoms.add_argument(
        "--count", type=parse_non_negative_integer, default=40, help="images, two per patient (default: %(default)s)"
    )

    compare = add_command("compare", commands.run_compare, "train and score methods on the same folds; resumable")
    compare.add_argument(
        "methods",
        nargs="+",
        metavar="METHOD",
        help="BUNDLE[+PART...], where a part is an overlay, setting=value, or 'shipped' for the bundle's own weights",
    )
    compare.add_argument("--data", required=True, help="data sets to train and score on", **_REPEATED)
    compare.add_argument("--external", metavar="DATA", help="data sets to score on without training", **_REPEATED)
    compare.add_argument("--output", required=True, metavar="OUT")
    compare.add_argument("--folds", nargs="+", type=int, choices=range(5), default=[0], help="default: 0")
    compare.add_argument("--with", dest="shared", metavar="PART", help="parts for every method", **_REPEATED)
    compare.add_argument("--report-only", action="store_true", help="do not train; report on the completed runs")
    for subparser in (phantoms, compare):
        subparser.add_argument("--seed", type=parse_non_negative_integer, default=0)

    label = add_command("label", commands.run_label, "serve the bundles in MONAI Label")
    mode = label.add_mutually_exclusive_group(required=True)
    mode.add_argument("--studies", metavar="DIR", help="a directory of scans, or the URL of a DICOMweb archive")
    mode.add_argument("--install", action="store_true", help="install MONAI Label into this environment, and exit")
    label.add_argument("--host", default="127.0.0.1", help="default: %(default)s. The server has no authentication")
    label.add_argument("--port", type=parse_port, default=8000, help="default: %(default)s")
    label.add_argument("--workspace", metavar="DIR", help="for labels and new weights (default: DIR/sonolesion_labels)")
    label.add_argument("--checkpoint", dest="checkpoints", metavar="FILE", help="weights to serve", **_REPEATED)

    package = add_command("package", commands.run_package, "write a bundle as a zip archive for the MONAI model zoo")
    package.add_argument("--output", required=True, metavar="DIR")
    export = add_command(
        "export", commands.run_export, "write a bundle's network as ONNX or TorchScript, and verify it"
    )
    export.add_argument("--output", metavar="PATH", help="a file or a directory (default: the working directory)")
    export.add_argument("--format", choices=("onnx", "torchscript"), help="default: from the file extension, or onnx")
    for subparser in (package, export):
        subparser.add_argument("bundle", metavar="NAME", help=_BUNDLE_HELP)
    for subparser in (predict, train, finetune, evaluate, package, export):
        subparser.add_argument("--checkpoint", metavar="FILE", help="the weights to load: RUN or RUN/model.pt")

    for subparser in (predict, check, train, finetune, evaluate, compare):
        subparser.add_argument("--log-file", type=Path, metavar="FILE", help="also append the log and progress to FILE")

    bundles = add_command("bundles", commands.run_bundles, "list the bundles, or print the directory of one")
    bundles.add_argument("name", nargs="?", metavar="NAME", choices=list_bundle_names())
    return parser
