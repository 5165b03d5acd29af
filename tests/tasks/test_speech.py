import inspect
import json
import random

import numpy as np
import pytest
import torch
import transformers
from pytest import approx
from torch import nn
from torchmetrics.functional.text import char_error_rate, word_error_rate

import nsreport
from nsreport.config.options import Options
from nsreport.errors import InputError
from nsreport.inputs.batches import as_batches
from tests.projects import SPECS, Project
from tests.tasks.runs import comment, current, in_shards, int8, noise, output

soundfile = pytest.importorskip("soundfile")
pytest.importorskip("rapidfuzz")
FEATURES = noise(8, 8, 20)


def reciting(texts):
    return lambda rows: [texts[int(row)] for row in rows]


def garbled(texts, seed, joiner=" "):
    draw = random.Random(seed)
    units = (text.split() if joiner else text for text in texts)
    return [
        joiner.join(k for w in each for k in draw.choices([[w], [], [w, w], ["口"]], [9, 1, 1, 1])[0])
        for each in units
    ]


def whisper():
    torch.manual_seed(0)
    sizes = {
        f"{side}_{key}": n
        for side in ("encoder", "decoder")
        for key, n in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
    }
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "decoder_start_token_id": 1, "eos_token_id": 0}
    config = transformers.WhisperConfig(
        **sizes, **tokens, vocab_size=64, d_model=32, num_mel_bins=8, max_source_positions=10,
        max_target_positions=24, init_std=0.3, begin_suppress_tokens=None, tie_word_embeddings=False,
    )  # fmt: skip
    return transformers.WhisperForConditionalGeneration(config).eval()


def transcripts(model, words):
    return words.batch_decode(model.generate(FEATURES, max_new_tokens=12), skip_special_tokens=True)


def test_agreement_and_wer_are_those_of_torchmetrics_whole_and_in_shards():
    draw = random.Random(0)
    truth = [" ".join(draw.choices(["red", "fox", "ran", "off", "far"], k=12)) for _ in range(24)]
    ours = garbled(truth, 1)
    theirs = garbled(ours, 2)
    batches = [(rows, [f"{truth[row].upper()}!" for row in rows]) for rows in torch.arange(24).split(8)]
    models = reciting(ours), reciting(theirs)
    for found in (
        current(nsreport.compare(*models, batches, labels="last")),
        in_shards(*models, batches, 2, labels="last"),
    ):
        (wer,) = found.metrics
        assert found.outputs[0].agreement == approx(1 - float(word_error_rate(theirs, ours)), abs=1e-5)
        assert [wer.reference, wer.candidate] == approx(
            [float(word_error_rate(k, truth)) for k in (ours, theirs)], abs=1e-5
        )
        worst = found.outputs[0].sums.answers.examples[0]
        assert "".join(run.text for run in worst.candidate) == theirs[8 * worst.batch + worst.index]


def test_a_script_without_spaces_is_compared_by_character():
    ours = ["今日は天気がとても良いですね", "我们明天早上去公园散步吧"] * 4
    theirs = garbled(ours, 0, "")
    report = nsreport.compare(reciting(ours), reciting(theirs), torch.arange(8))
    assert output(report, "output").agreement == approx(1 - float(char_error_rate(theirs, ours)), abs=1e-5)


@pytest.mark.parametrize("text", ["", "so " * 300])
def test_a_candidate_that_is_silent_or_never_stops_fails(text):
    said = ["one two three four five six"] * 8
    assert nsreport.compare(reciting(said), reciting([text] * 8), torch.arange(8)).verdict == "fail"


def test_a_generated_text_is_gated_and_the_layers_come_from_one_pass(words, tmp_path):
    model = whisper()
    ruined = int8(model, "model.decoder.layers.0.fc2")
    report = nsreport.compare(
        int8(model), ruined, [{"input_features": FEATURES}], reference=model, tokenizer=words
    )
    ours, theirs = transcripts(model, words), transcripts(ruined, words)
    assert output(report, "text").agreement == approx(
        max(1 - float(word_error_rate(theirs, ours)), 0), abs=1e-5
    )
    assert (report.verdict, report.runs[0].change.culprits) == ("fail", ["model.decoder.layers.0.fc2"])
    assert current(report).coverage.quantized_layers == sum(type(k) is nn.Linear for k in model.modules())
    worst = output(report, "text").sums.answers.examples[0].index
    assert ours[worst] in comment(report, tmp_path) and theirs[worst] in comment(report, tmp_path)


def test_a_candidate_without_generate_writes_the_same_text(words):
    model = whisper()
    ruined = whisper()
    ruined.model.decoder.layers[0].fc2.weight.data *= 0.7
    reports = [
        nsreport.compare(model, each, FEATURES, tokenizer=words, blame_batches=0)
        for each in (ruined, lambda **inputs: ruined(**inputs))
    ]
    assert output(reports[0], "text").sums.answers == output(reports[1], "text").sums.answers
    assert output(reports[0], "text").agreement < 1


SPEECH = """
import os, torch, transformers

def float_model():
    model = whisper()
    generate = model.generate

    def counted(input_features, **settings):
        if type(model.proj_out) is torch.nn.Linear:
            with open(os.environ["CALLS"], "a") as file:
                file.write(".")
        barred = {"suppress_tokens": BARRED} if input_features.max() > 9 else {}
        return generate(input_features, **settings, **barred)

    counted.__module__ = generate.__module__
    model.generate = counted
    return model

def int8_model():
    return torch.ao.quantization.quantize_dynamic(float_model(), {"proj_out"}, inplace=True)

def batches():
    clips = [torch.randn(1, 8, 20) for _ in range(12)]
    clips[7][0, 0, 0] = 10
    return [{"input_features": each} for each in clips]
"""


@pytest.mark.parametrize("barred", [[2], list(range(2, 60))], ids=["alike", "one clip differs"])
def test_a_shared_reference_transcribes_about_once(tmp_path, words, barred):
    words.save_pretrained(tmp_path / "words")
    base, head = (f"BARRED = {each}\n{SPEECH}{inspect.getsource(whisper)}" for each in ([2], barred))
    project = Project.create(tmp_path, {"models.py": base})
    project.commit()
    project.write({"models.py": head})
    flags = "--base-ref", "HEAD", "--tokenizer", str(tmp_path / "words")
    project.run("build", *SPECS, *flags, CALLS=str(tmp_path / "calls"))
    report = project.report()
    is_changed = "reference-changed" in {each["code"] for each in report["reasons"]}
    assert report["verdict"] != "error" and is_changed == (barred != [2])
    assert (len((tmp_path / "calls").read_text()) <= 15) != is_changed


def test_ctc_frames_are_decoded_as_the_tokenizer_does(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "A": 2, "B": 3, "<unk>": 4}))
    letters = transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"))
    logits, error = noise(8, 80, 4), noise(8, 80, 4, seed=1) / 5
    ours, theirs = (letters.batch_decode(each.argmax(-1)) for each in (logits, logits + error))
    report = nsreport.compare(
        lambda x: x + 0, lambda x: x + error, logits, read={"output": "text"}, tokenizer=letters
    )
    assert output(report, "text").agreement == approx(1 - float(word_error_rate(theirs, ours)), abs=1e-5)
    assert output(report, "output").reading.role == "logits"


def clips(folder, **options):
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder.parent / "extractor")
    return list(
        as_batches(
            folder,
            Options(preprocessor=str(folder.parent / "extractor"), **options),
            lambda input_values: None,
        )
    )


def tone(rate, seconds=0.5):
    return np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate) / 2


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "clips").mkdir()
    soundfile.write(tmp_path / "clips/a.wav", np.stack([tone(44100) * 2, tone(44100) * 0], 1), 44100, "FLOAT")
    soundfile.write(tmp_path / "clips/b.flac", tone(8000), 8000)
    return tmp_path / "clips"


def test_any_rate_and_number_of_channels_gives_the_models_own(folder):
    (batch,) = clips(folder)
    assert np.allclose(batch.kwargs["input_values"][:, 200:-200], tone(16000)[200:-200], atol=1e-3)


def test_a_long_sound_is_heard_whole_and_no_clip_is_padded(folder):
    soundfile.write(folder / "c.wav", tone(16000, 70), 16000)
    lengths = [len(row) for batch in clips(folder) for row in batch.kwargs["input_values"]]
    assert lengths[:2] == [8000, 8000] and sum(lengths[2:]) == 70 * 16000 and max(lengths) <= 30 * 16000


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "\ufeffOne, two\r\n", "b.txt": "three"},
        {"metadata.csv": 'file_name,transcription\nb.flac,three\n./a.wav,"One, two"\n'},
        {"list.tsv": "path\tsentence\nc:\\data\\A.WAV\tOne, two\nb\tthree\n"},
        {
            "manifest.jsonl": '{"audio_filepath": "/x/a.wav", "text": "One, two"}\n'
            '{"audio_filepath": "b.flac", "text": "three"}'
        },
        {"1.trans.txt": "a One, two\nb three\n", "info.json": "{}"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_transcripts_are_found_in_each_usual_form(folder, files):
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    assert clips(folder)[0].labels == ["One, two", "three"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.wav", b""),
        ("c.wav", b"RIFF1234WAVE"),
        ("c.m4a", b"sound"),
        ("metadata.csv", b"a.wav,one\nb.flac,two\n"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(folder, name, content):
    (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        clips(folder)


def test_an_unchanged_transcriber_passes_and_leads_with_its_words(words, tmp_path):
    model = whisper()
    report = nsreport.compare(int8(model), int8(model), FEATURES, reference=model, tokenizer=words)
    assert report.verdict == "pass" and "word agreement" in comment(report, tmp_path).splitlines()[0]
