import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowerbed.errors import InputError
from flowerbed.tasks.audio.clips import read_clip
from flowerbed.tasks.audio.mel import MEL, mel_power
from tests.support.clips import hum, speech_task, write_clip

features = speech_task().features


def oracle_filters():
    top, bottom = (2595 * np.log10(1 + hertz / 700) for hertz in (4000, 50))
    edges = 700 * (10 ** (np.linspace(bottom, top, 66) / 2595) - 1)
    hertz = np.arange(513) * 16_000 / 1024
    left, centre, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    rising, falling = (hertz - left) / (centre - left), (right - hertz) / (right - centre)
    return np.maximum(0, np.minimum(rising, falling)), centre


def oracle_power(samples):
    padded = np.pad(samples.astype(float), 512, mode="reflect")
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(1024) / 1024)
    frames = [padded[start : start + 1024] * window for start in range(0, len(samples) + 1, 256)]
    return oracle_filters()[0] @ (np.abs(np.fft.rfft(frames)) ** 2).T


@given(st.integers(MEL.n_fft // 2 + 1, 20_000), st.integers(0, 99))
def test_mel_power_equals_its_definition(length, seed):
    samples = np.random.default_rng(seed).uniform(-1, 1, length).astype(np.float32)
    power = mel_power(torch.from_numpy(samples)).numpy()
    np.testing.assert_allclose(power, oracle_power(samples), rtol=1e-3, atol=1e-3)


def test_features_follow_the_documented_formula(tmp_path):
    """If this has to change, so does FEATURE_KEY: caches and saved models rest on it."""
    samples = hum(seconds=1.008)  # 64 frames
    power = np.pad(oracle_power(samples), ((0, 0), (32, 32)))
    emphasis = np.sqrt(1 + (oracle_filters()[1] / 500) ** 2)
    expected = (10 * np.log10(power * emphasis + 0.01) + 8) / 10
    found = features(write_clip(tmp_path / "a.wav", samples, subtype="FLOAT"))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (found.dtype, speech_task().feature_key) == (np.float32, "log-mel-1")


def test_loudness_is_kept(tmp_path):
    loud = features(write_clip(tmp_path / "loud.wav", hum()))
    quiet = features(write_clip(tmp_path / "quiet.wav", hum() / 10))
    assert loud.max() - quiet.max() == pytest.approx(2, abs=0.01)  # 20 dB


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype", "tolerance"),
    [
        ("a.WAV", 8_000, 1, "PCM_16", 0.01),
        ("a.wav", 44_100, 2, "PCM_24", 0.01),
        ("a.wav", 48_000, 6, "FLOAT", 0.01),
        ("a.wav", 192_000, 1, "DOUBLE", 0.01),
        ("é b.Flac", 22_050, 2, "PCM_24", 0.01),
        ("a.ogg", 48_000, 2, "VORBIS", 0.1),
        ("a.MP3", 44_100, 2, None, 0.1),
    ],
)
def test_a_sound_has_the_same_features_however_it_is_saved(
    tmp_path, name, rate, channels, subtype, tolerance
):
    clean = features(write_clip(tmp_path / "clean.wav", hum(seconds=1)))
    samples = np.tile(hum(seconds=1, rate=rate)[:, None], channels)
    found = features(write_clip(tmp_path / name, samples, rate, subtype=subtype))
    assert np.abs(found - clean).mean() < tolerance * clean.std()


def test_a_voice_in_one_channel_is_heard(tmp_path):
    stereo = write_clip(tmp_path / "a.wav", np.stack([0 * hum(), hum()], 1), subtype="FLOAT")
    np.testing.assert_allclose(read_clip(stereo).samples, hum() / 2, atol=1e-6)


@pytest.mark.parametrize("length", [2, 100, 512, 513, 32_511, 32_512, 32_768])
@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_any_length_gives_the_same_shape(tmp_path, length, rate):
    found = features(write_clip(tmp_path / "a.wav", np.resize([0.5, 0.1, -0.5], length), rate))
    assert found.shape == (64, 128)
    assert np.isfinite(found).all()


def test_a_long_clip_gives_its_loudest_part_and_is_read_only_so_far(tmp_path):
    word = hum(seconds=2.048)
    long = write_clip(tmp_path / "long.wav", np.pad(word, (256 * 1000, 16_000 * 20)))
    alone = features(write_clip(tmp_path / "word.wav", word))
    assert np.abs(features(long) - alone).mean() < 0.02
    assert len(read_clip(long).samples) == 30 * 16_000


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (np.zeros(0), 16_000, "no samples"),
        (np.zeros(999), 16_000, "is silent"),
        (np.full(999, 0.3), 16_000, "is silent"),
        (np.append(hum(), np.nan), 16_000, "not between -1 and 1"),
        (np.append(hum(), np.inf), 16_000, "not between -1 and 1"),
        (hum() * 32_768, 16_000, "not between -1 and 1"),
        (hum(), 1, "sampled at 1 Hz"),
    ],
)
def test_a_useless_clip_is_refused_with_its_name_and_the_cause(tmp_path, samples, rate, cause):
    soundfile.write(tmp_path / "a.wav", samples, rate, subtype="FLOAT")
    with pytest.raises(InputError, match=rf"a\.wav .*{cause}"):
        features(tmp_path / "a.wav")


@pytest.mark.parametrize(("frames", "pool"), [(16, 5), (10, 8)])
def test_a_pooled_frame_is_the_mean_power_of_its_windows(tmp_path, frames, pool):
    samples, task = hum(seconds=1.008), speech_task(spectrogram={"frames": frames, "pool": pool})
    power = np.pad(oracle_power(samples), ((0, 0), (8, 8)))
    power = np.stack([power[:, at : at + pool].mean(1) for at in range(0, 80, pool)], axis=1)
    emphasis = np.sqrt(1 + (oracle_filters()[1] / 500) ** 2)
    found = task.features(write_clip(tmp_path / "a.wav", samples, subtype="FLOAT"))
    np.testing.assert_allclose(found, np.log10(power * emphasis + 0.01) + 0.8, atol=1e-3)
    assert task.build_model()(torch.from_numpy(found)[None]).shape == (1, 4)


def test_each_spectrogram_has_a_cache_of_its_own():
    shapes = [{}, {"frames": 32}, {"pool": 2}, {"frames": 32, "pool": 2}]
    assert len({speech_task(spectrogram=shape).feature_key for shape in shapes}) == 4


@pytest.mark.parametrize("model", ["ser-mlp", "whisper-tiny"])
def test_a_model_that_would_ignore_the_spectrogram_refuses_it(model):
    with pytest.raises(InputError, match="spectrogram"):
        speech_task(model=model, spectrogram={"frames": 32})
