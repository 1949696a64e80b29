"""One function per subcommand. Each imports its modules when called, so that ``--help`` does not import PyTorch."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from .. import configs
from ..bundles import get_bundle_path, list_bundle_names
from ..dicomweb import is_url
from ..errors import SonolesionError


def run_predict(arguments: Namespace) -> None:
    is_archive = any(map(is_url, arguments.inputs))
    archive_options = _get_given_options(arguments, "studies", "store", "keep_downloads")
    if is_archive and len(arguments.inputs) > 1:
        raise SonolesionError(f"a DICOMweb URL must be the only INPUT, but {len(arguments.inputs)} were given")
    if archive_options and not is_archive:
        raise SonolesionError("--study, --store and --keep-downloads require a DICOMweb URL as the INPUT")

    from ..inference.predictor import Predictor

    _configure_process()
    settings = _get_given_options(arguments, "threshold", "device", "batch_size", "include_secondary_captures")
    predictor = Predictor(arguments.bundle, arguments.checkpoint, **settings)
    options = _get_given_options(arguments, "formats", "spacing_mm", "manifest")
    if is_archive:
        predictor.predict_archive(arguments.inputs[0], arguments.output, **archive_options, **options)
    else:
        predictor.predict(arguments.inputs, arguments.output, **options)


def run_train(arguments: Namespace) -> None:
    _run_config(arguments, "train")


def run_finetune(arguments: Namespace) -> None:
    from ..evaluation.finetuning import score_finetuning

    bundle_root = _run_config(arguments, "train", Path(configs.__file__).with_name("finetune.yaml"))
    score_finetuning(bundle_root, Path(arguments.output).expanduser())


def run_evaluate(arguments: Namespace) -> None:
    options = _get_given_options(arguments, "diagnoses", "manifest", "by", "diagnosis_column", "diagnosis_map")
    _run_config(arguments, "evaluate", **options)


def run_check(arguments: Namespace) -> None:
    from ..datasets.validation import check_datasets

    check_datasets(arguments.data, **_get_given_options(arguments, "mask_labels"))


def run_phantoms(arguments: Namespace) -> None:
    from ..datasets.phantoms import write_phantoms

    directory = write_phantoms(arguments.directory, count=arguments.count, seed=arguments.seed)
    print(f"Wrote {arguments.count} simulated scans, their masks and manifest.csv to {directory}")


def run_compare(arguments: Namespace) -> None:
    from ..evaluation.compare import compare_methods

    compare_methods(
        arguments.methods,
        data=arguments.data,
        external=arguments.external,
        output=arguments.output,
        folds=arguments.folds,
        shared=arguments.shared,
        seed=arguments.seed,
        report_only=arguments.report_only,
    )


def run_label(arguments: Namespace) -> None:
    from ..serving.label.install import install_monai_label
    from ..serving.label.server import serve_label_app

    if arguments.install:
        install_monai_label()
    else:
        options = {name: getattr(arguments, name) for name in ("host", "port", "workspace", "checkpoints")}
        serve_label_app(arguments.studies, **options)


def run_package(arguments: Namespace) -> None:
    from ..serving.package import package_bundle

    print(package_bundle(arguments.bundle, arguments.output, arguments.checkpoint))


def run_export(arguments: Namespace) -> None:
    from ..serving.export import export_bundle

    path, max_difference = export_bundle(
        arguments.bundle, arguments.output, export_format=arguments.format, checkpoint=arguments.checkpoint
    )
    print(f"Wrote {path}. On phantoms its output is within {max_difference:.1g} of PyTorch's.")


def run_bundles(arguments: Namespace) -> None:
    if arguments.name:
        print(get_bundle_path(arguments.name))
        return
    for name in list_bundle_names():
        weights_status = "with weights" if (get_bundle_path(name) / "models/model.pt").exists() else "no weights"
        print(f"{name:32} {weights_status:13} {get_bundle_path(name)}")


def _get_given_options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def _configure_process() -> None:
    from ..engines.distributed import initialize_distributed
    from ..engines.precision import configure_allocator

    configure_allocator()
    initialize_distributed()


def _run_config(arguments: Namespace, config_name: str, *overlays: Path, **options: Any) -> Path:
    """Run the bundle's config ``config_name`` with the settings ``options``, and return the bundle's directory."""
    from ..bundle.checkpoint import select_bundle
    from ..bundle.config import get_config_path
    from ..bundle.entry_point import run_with_arguments

    _configure_process()
    texts = dict(arguments.settings) | _get_given_options(arguments, "checkpoint")
    bundle_root = select_bundle(arguments.bundle, texts.get("checkpoint"))
    values = {"dataset_dir": arguments.data, "output_dir": arguments.output, **options}
    run_with_arguments([get_config_path(bundle_root, config_name), *overlays, *arguments.overlays], texts, values)
    return bundle_root
