"""Real libraries, unchanged, after `onnxruntime.InferenceSession = rewrite.Session`.

`make test-libraries` installs them. Their models come from Hugging Face.
"""

import numpy as np
import pytest

import rewrite

fastembed, hub, piper, silero_vad, torch = (
    pytest.importorskip(name, reason="run by `make test-libraries`")
    for name in ("fastembed", "huggingface_hub", "piper", "silero_vad", "torch")
)
pytestmark = pytest.mark.slow

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXTS = [
    "Yes.",
    "The keeper climbed the stairs, trimmed the wick and wound the clockwork.",
    "No boat could reach them for three weeks. The oil was running low!",
]


@pytest.fixture
def both(monkeypatch):
    """Calls a job as it is and then on `Session`. Gives the results, and the devices used."""

    def run(job):
        want, sessions, opener = job(), [], rewrite.Session._open

        def noting(session, opening):
            sessions.append(session)
            opener(session, opening)

        monkeypatch.setattr(rewrite.Session, "_open", noting)
        monkeypatch.setattr("onnxruntime.InferenceSession", rewrite.Session)
        have = job()
        return have, want, {step.device for each in sessions for step in each.dispatches}

    return run


def voice():
    hub.hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")
    return piper.PiperVoice.load(hub.hf_hub_download("rhasspy/piper-voices", VOICE))


def spoken(speaker, text, **settings):
    chunks = speaker.synthesize(text, piper.SynthesisConfig(**settings))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def test_fastembed(both):
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    fastembed.TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(name), 384)

    def embed():
        model = fastembed.TextEmbedding(name)
        return np.array([*model.embed(TEXTS, batch_size=2), *model.query_embed("a lighthouse")])

    have, want, devices = both(embed)
    np.testing.assert_allclose(have, want, atol=1e-5, strict=True)
    assert devices == {"native"}


def test_piper(both):
    def speak():
        speaker = voice()
        quiet = [spoken(speaker, text, noise_scale=0, noise_w_scale=0) for text in TEXTS]
        return quiet, [spoken(speaker, TEXTS[1]) for _ in range(2)]

    (have, noisy), (want, _), devices = both(speak)
    for ours, theirs in zip(have, want, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3, strict=True)
    assert not np.array_equal(*noisy)
    assert all(0.7 < len(each) / len(want[1]) < 1.4 for each in noisy)
    assert "native" in devices


@pytest.mark.parametrize(("opset", "rate"), [(16, 16000), (16, 8000), (15, 16000)])
def test_silero_vad(both, opset, rate):
    speaker = voice()
    speech, pause = spoken(speaker, TEXTS[2]), np.zeros(speaker.config.sample_rate)
    sound = np.concatenate([pause, speech, pause, speech])
    moments = np.arange(0, len(sound), speaker.config.sample_rate / rate)
    audio = torch.tensor(np.interp(moments, np.arange(len(sound)), sound), dtype=torch.float32)

    def listen():
        model = silero_vad.load_silero_vad(onnx=True, opset_version=opset)
        spans = silero_vad.get_speech_timestamps(audio, model, sampling_rate=rate)
        return spans, model.audio_forward(torch.stack([audio, audio.flip(0)]), rate).numpy()

    (spans, chances), (wanted_spans, wanted_chances), devices = both(listen)
    assert len(spans) >= 2
    assert spans == wanted_spans
    np.testing.assert_allclose(chances, wanted_chances, atol=1e-4, strict=True)
    assert devices
    assert opset == 15 or "host" in devices  # the usual model is one If, which has no kernel
