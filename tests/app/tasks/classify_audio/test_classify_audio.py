import io

import numpy as np
import pytest
import soundfile

import hornwork
from hornwork import UserError
from hornwork.tasks.classify_audio import sounds
from tests.app.examples import served
from tests.app.tasks.classify_audio.tiny import PITCHES, tone


def test_sounds_are_classified_as_the_saved_model_does_however_they_are_padded(runs, tmp_path):
    run, sounds = runs("classify_audio"), [tone(700, 44100, 0.35, 2)]
    sounds.append(tone(150, 44100, 0.06, 2))
    for number, sound in enumerate(sounds):
        soundfile.write(tmp_path / f"{number}.wav", sound, 44100, "FLOAT")
    found = [x["classes"] for x in hornwork.predict(run, tmp_path)]
    assert [x[0]["class"] for x in found] == list(PITCHES)
    batch = np.stack([np.pad(x, [(0, 20000 - len(x)), (0, 0)]) for x in sounds])
    model = served(run)
    answer = model.serve(batch, 44100).numpy()
    np.testing.assert_allclose(answer.max(axis=1), [x[0]["probability"] for x in found], atol=1e-4)
    assert answer.argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("rate", [1000, 2000, 44100])
def test_resampling_keeps_a_tone_and_drops_what_is_too_high(rate):
    sound = tone(250, rate, 0.2, 2)
    sound += tone(1800, rate, 0.2) if rate > 4000 else 0
    wave = sounds.resample(sound[None], rate, 0.1, 200)[0].numpy() * np.abs(sound).max()
    np.testing.assert_allclose(wave[:395], tone(250, 2000, 0.2)[:395, 0], atol=1e-4)


def test_bad_sounds_are_named(save, tmp_path):
    with pytest.raises(UserError, match=r"Cannot read the sound .*a\.wav"):
        sounds.decode(save("a.wav", "not a sound"))
    for length, problem in [(0, "no samples"), (30050, "over 600 seconds")]:
        soundfile.write(tmp_path / "b.wav", np.zeros(length), 50)
        with pytest.raises(UserError, match=problem):
            sounds.decode(tmp_path / "b.wav")


@pytest.mark.parametrize("tag", [b"", b"ID3\3\0\0\0\0\1\0" + bytes(128)])
def test_a_variable_rate_mp3_with_no_header_is_read_to_its_end(tag, save):
    loud_then_silent = np.pad(np.random.default_rng(0).uniform(-0.5, 0.5, 22050), (0, 88200))
    soundfile.write(
        file := io.BytesIO(), loud_then_silent, 44100, format="MP3", bitrate_mode="VARIABLE"
    )
    content = file.getvalue()
    bare = content[content.index(b"\xff\xfb", content.index(b"Xing")) :]
    assert len(sounds.decode(save("whole.mp3", content))[0]) == 110250
    assert 110250 <= len(sounds.decode(save("bare.mp3", tag + bare))[0]) < 110250 + 3 * 1152


def test_files_that_cannot_seek_or_state_no_length_are_read(save, tmp_path):
    soundfile.write(tmp_path / "gsm.wav", tone(300, 8000, 0.8), 8000, "GSM610")
    assert len(sounds.decode(tmp_path / "gsm.wav")[0]) == 6400
    soundfile.write(file := io.BytesIO(), wave := tone(300, 8000, 1), 8000, format="FLAC")
    content = file.getvalue()
    samples, _ = sounds.decode(save("a.flac", content[:22] + bytes(4) + content[26:]))
    np.testing.assert_allclose(samples, wave, atol=1e-4)


def test_only_channels_in_opposite_phase_are_inverted():
    a, b = np.random.default_rng(0).uniform(-0.4, 0.4, (2, 200)).astype("float32")
    pairs = [(a, -a), (0.1 - 0.9 * a, 0.1 + a), (a, b), (a, b - 0.3 * a), (0 * a, a)]
    mixes = [a, a, a + b, 0.7 * a + b, a]
    batch = np.pad(np.transpose(pairs, (0, 2, 1)), [(0, 0), (0, 200), (0, 0)])
    expected = [x / np.abs(x).max() for x in mixes]
    np.testing.assert_allclose(sounds.resample(batch, 2000, 0.1, 200), expected, atol=1e-5)


@pytest.mark.parametrize("size", [0, 100, 1600, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize(
    "tags", [b"", b"LIST\4\0\0\0INFO", b"id3 \x0a\0\0\0ID3\3" + bytes(6), b"TAG" + b"a" * 125]
)
def test_a_wav_is_read_to_the_end_of_its_samples(size, tags, save):
    soundfile.write(file := io.BytesIO(), wave := tone(300, 8000, 0.1), 8000, format="WAV")
    content, riff = file.getvalue(), min(size + 36, 2**32 - 1).to_bytes(4, "little")
    content = b"RIFF" + riff + content[8:40] + size.to_bytes(4, "little") + content[44:] + tags
    np.testing.assert_allclose(sounds.decode(save("a.wav", content))[0], wave, atol=1e-4)


def test_an_unfinished_rf64_file_is_read(save):
    soundfile.write(file := io.BytesIO(), wave := tone(300, 8000, 0.1), 8000, format="RF64")
    content = file.getvalue()
    samples, _ = sounds.decode(save("a.wav", content[:20] + bytes(24) + content[44:]))
    np.testing.assert_allclose(samples, wave, atol=1e-4)
