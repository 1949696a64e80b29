"""The shortcuts for cines, on moving phantoms and with the default model's shipped weights."""

import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolesion import Predictor
from sonolesion.datasets.phantoms import Mass, simulate_phantom
from sonolesion.inference.batching import build_batches, mark_frozen_frames
from sonolesion.inference.runtimes.openvino import OpenVINORuntime
from sonolesion.inference.stream import SourceFrame
from sonolesion.scans.regions import Box, Region
from tests.helpers import compute_dice

MASS = Mass((20, 12), (5, 3.5))


def simulate_frame(mass, index, shift=0):
    """Return a frame whose anatomy is translated by ``shift`` pixels, and whose speckle is partly new in each frame."""
    anatomy_generator = np.random.default_rng(0)

    def sample_normal(size):
        if len(size) == 2:
            return anatomy_generator.normal(size=size)
        return sum(np.random.default_rng(seed).normal(size=size) for seed in range(index, index + 3))

    image = simulate_phantom(SimpleNamespace(normal=sample_normal), mass, spacing_mm=(0.16, 0.16)).image
    return image[:, 15 + shift : 235 + shift]


@pytest.fixture(scope="module")
def predictor():
    return Predictor()


@pytest.fixture
def pass_counts(monkeypatch):
    """The number of images that the network has received, by input size."""
    counts, run_network = Counter(), OpenVINORuntime._run_network

    def count_images(runtime, inputs, *arguments, **options):
        counts[inputs.shape[-1]] += len(inputs)
        return run_network(runtime, inputs, *arguments, **options)

    monkeypatch.setattr(OpenVINORuntime, "_run_network", count_images)
    return counts


def predict_frame_by_frame(predictor, frames):
    predictor.pipeline.inferer.key_frame_interval, interval = 1, predictor.pipeline.inferer.key_frame_interval
    try:
        return predictor(frames)
    finally:
        predictor.pipeline.inferer.key_frame_interval = interval


@pytest.mark.parametrize(
    "simulate",
    [
        lambda index: simulate_frame(MASS, index, shift=2 * index - 10),
        lambda index: simulate_frame(
            Mass((18 + 0.2 * index, 12), (4 + 0.1 * index, 3 + 0.08 * index), 0.2, True), index
        ),
    ],
    ids=["the probe slides", "the lesion moves and grows"],
)
def test_tracked_frames_have_the_masks_of_the_frame_by_frame_result(predictor, pass_counts, simulate):
    frames = np.stack([simulate(index) for index in range(10)])
    masks = predictor(frames).mask
    assert pass_counts[predictor.settings.image_size] <= 4
    assert pass_counts[predictor.settings.zoom_size] >= 10
    expected_masks = predict_frame_by_frame(predictor, frames).mask
    assert expected_masks.any(axis=(1, 2)).all()
    assert min(map(compute_dice, masks, expected_masks, strict=True)) >= 0.97


def test_a_lesion_is_found_in_exactly_the_frames_that_show_it(predictor):
    """Frame 4 follows its key frame, which has no lesion, and frame 9 follows one that has it."""
    frames = np.stack([simulate_frame(MASS if 4 <= index < 9 else None, index) for index in range(10)])
    findings = predictor(frames)
    has_lesion = findings.mask[:, 70:80, 105:115].all(axis=(1, 2))
    assert np.flatnonzero(has_lesion).tolist() == [4, 5, 6, 7, 8]


def test_frozen_frames_need_no_pass_and_have_their_own_lesions(predictor, pass_counts):
    frame = simulate_frame(MASS, 0)
    codec_noise = np.random.default_rng(0).integers(2, size=(12, *frame.shape), dtype=np.uint8)
    findings = predictor(frame.clip(max=254) + codec_noise)
    assert pass_counts[predictor.settings.image_size] == 1
    assert [lesion.frame for lesion in findings.tracks[1]] == list(range(12))
    assert (findings.mask == findings.mask[0]).all()


def test_a_prompt_on_a_frozen_frame_changes_only_that_frame(predictor):
    frames = np.stack([simulate_frame(MASS, 0)] * 4)
    masks = predictor(frames, positive_points=[(30, 150)], frame=1).mask
    assert masks[:, 150, 30].tolist() == [False, True, False, False]
    assert masks[[0, 2, 3], 75, 110].all()


def make_frames(job, gray_levels):
    regions = [Region(Box(0, 0, 2, 2))]
    return [
        SourceFrame(job, index, np.full((2, 2), level, np.uint8), regions, is_in_sequence=len(gray_levels) > 1)
        for index, level in enumerate(gray_levels)
    ]


def test_a_slow_drift_is_not_frozen_and_neither_is_another_scan():
    frames = make_frames(object(), range(7)) + make_frames(object(), [6, 6]) + make_frames(object(), [6])
    assert [int(frame.is_frozen) for frame in mark_frozen_frames(frames)] == [0, 1, 1, 0, 1, 1, 0, 0, 1, 0]


@given(st.lists(st.integers(1, 12), max_size=5), st.integers(1, 9), st.integers(1, 6))
def test_batches_keep_every_frame_in_order_and_the_groups_of_any_batch_size(frame_counts, batch_size, interval):
    frames = [frame for count in frame_counts for frame in make_frames(object(), [0] * count)]
    batches = list(build_batches(frames, batch_size, interval))
    groups = [group for batch in batches for group in batch]
    assert [id(frame) for group in groups for frame in group] == list(map(id, frames))
    assert list(map(len, groups)) == [
        min(interval, count - start) for count in frame_counts for start in range(0, count, interval)
    ]
    assert all(sum(map(len, batch)) < batch_size + interval for batch in batches)


def test_only_a_few_frames_of_a_long_cine_are_in_memory(trained_run, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    references, live_counts = [], []

    def decode_frames(indices):
        for index in indices:
            references.append(weakref.ref(frame := np.full((32, 32), index * 8 % 256, np.uint8)))
            yield frame

    scan = SimpleNamespace(shape=(300, 32, 32), frames=decode_frames)
    job = SimpleNamespace(
        open=lambda: (scan, range(300), [Region(Box(0, 0, 32, 32))]),
        add_frame=lambda _: live_counts.append(sum(reference() is not None for reference in references)),
    )
    Predictor(checkpoint=trained_run, device="cpu").runner.run([job])
    assert len(live_counts) == 300
    assert max(live_counts) <= 12
