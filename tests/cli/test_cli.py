import json
import shutil
import signal
import sys

import pandas as pd
import pytest

from sonolesion.cli import main
from tests.helpers import run_process


def test_phantoms_are_seeded_and_pass_the_check(tmp_path, capsys):
    for name in "ab":
        assert main(["phantoms", str(tmp_path / name), "--count", "10"]) == 0
    assert (tmp_path / "a/images/phantom_007.dcm").read_bytes() == (tmp_path / "b/images/phantom_007.dcm").read_bytes()
    assert main(["check", str(tmp_path / "a")]) == 0
    output = capsys.readouterr().out
    for expected_text in (
        "10 usable images: 4 benign, 4 malignant, 2 normal",
        "5 patients",
        "10 images are calibrated",
        "2 test",
    ):
        assert expected_text in output


def test_phantoms_never_overwrite_a_directory(phantoms, capsys):
    assert main(["phantoms", str(phantoms)]) == 1
    assert capsys.readouterr().err.startswith(f"error: {phantoms}: is not empty")


def test_check_names_each_bad_file(phantoms, tmp_path, capsys):
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "images/phantom_002.dcm").write_text("oops")
    (data / "masks/phantom_005.png").unlink()
    assert main(["check", str(data)]) == 1
    *warnings, error = capsys.readouterr().err.splitlines()
    assert warnings == [
        f"{data}/images/phantom_002.dcm: has a DICOM extension, but is not DICOM",
        f"{data}/masks/phantom_005.png: cannot be opened (No such file or directory)",
    ]
    assert error == f"error: 2 of the files cannot be used. The first is {warnings[0]}"


def test_listing_the_bundles_does_not_import_torch():
    code = "import sys; from sonolesion.cli import main; main(['bundles']); sys.exit('torch' in sys.modules)"
    result = run_process([sys.executable, "-c", code])
    assert result.returncode == 0
    assert "skunet_segmentation" in result.stdout


def test_finetune_and_evaluate_take_the_bundle_from_the_checkpoint(trained_run, phantoms, tmp_path, capsys):
    run, scores = tmp_path / "run #1", tmp_path / "scores"
    data = ["--data", str(phantoms)]
    assert (
        main(["finetune", *data, "--output", str(run), "--checkpoint", str(trained_run), "max_epochs=1", "amp=false"])
        == 0
    )
    settings = json.loads((run / "settings.json").read_text())["settings"]
    assert [settings[name] for name in ("max_epochs", "amp", "learning_rate", "image_size")] == [1, False, 0.0005, 32]
    assert main(["evaluate", *data, "--output", str(scores), "--checkpoint", str(run)]) == 0
    assert json.loads((scores / "summary.json").read_text())["datasets"]["phantoms"]["all"]["dice"]["value"] > 0.7
    before, after, separate = (
        pd.read_csv(directory / "per_image.csv")
        for directory in (run / "evaluation/before", run / "evaluation/after", scores)
    )
    assert before["name"].tolist() == after["name"].tolist() == separate["name"].tolist()
    assert before["dice"].mean() != after["dice"].mean() == separate["dice"].mean()
    dice = pd.read_csv(run / "evaluation/before_after.csv").query("metric == 'dice'").set_index("stage")["value"]
    expected_dice = {"before": before["dice"].mean(), "after": after["dice"].mean()}
    expected_dice["change"] = expected_dice["after"] - expected_dice["before"]
    assert dice.to_dict() == pytest.approx(expected_dice, abs=1e-5)
    assert f"Dice: before {dice['before']:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["skunet"], "there is no bundle 'skunet'"),
        (["skunet_segmentation", "max_epoch=1"], "Did you mean --max_epochs?"),
        (["skunet_segmentation", "--overlay", "missing.yaml"], "missing.yaml: cannot be loaded"),
    ],
)
def test_a_user_error_prints_one_line_and_exits_with_1(arguments, message, tmp_path, capsys):
    assert main(["train", "--data", str(tmp_path), "--output", str(tmp_path / "run"), *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_a_usage_error_exits_with_2(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "skunet_segmentation", "--data", "data", "--output", "run", "max_epochs"])
    assert "'max_epochs' is not of the form SETTING=VALUE" in capsys.readouterr().err


def test_an_interrupt_exits_with_130(monkeypatch):
    monkeypatch.setattr("sonolesion.cli.commands.run_bundles", lambda arguments: signal.raise_signal(signal.SIGINT))
    assert main(["bundles"]) == 130
