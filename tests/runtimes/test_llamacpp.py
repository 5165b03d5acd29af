"""GGUF files, against plain calls of llama.cpp."""

import sys

import pytest
import torch
from pytest import approx

from nsreport.errors import InputError, SpecError
from nsreport.models import huggingface
from nsreport.models.loading import load_model
from tests.oracle import layers, measured, outputs, sqnr

llama_cpp = pytest.importorskip("llama_cpp")
pytest.importorskip("transformers", minversion="5")
from tests.models.test_quantized_checkpoints import UP, WORDS, llama, write_gguf  # noqa: E402

TOKENS = torch.randint(WORDS, (3, 20), generator=torch.Generator().manual_seed(0))
BATCHES = [{"input_ids": TOKENS}]


@pytest.fixture
def file(tmp_path):
    write_gguf(llama(), tmp_path / "m.gguf")
    return tmp_path / "m.gguf"


def plain(file, rows, **settings):
    runtime = llama_cpp.Llama(str(file), n_batch=16, logits_all=True, verbose=False, **settings)
    for row in rows:
        runtime.reset()
        runtime.eval(row.tolist())
        yield torch.tensor(runtime.scores[: len(row)])


def test_the_gate_has_llama_cpps_logits_and_the_twin_has_the_layers(file):
    result, weights = (measured(llama(), file, BATCHES, gguf_weights_only=only) for only in (False, True))
    assert result.outputs[0].sqnr_db == approx(sqnr(outputs(llama(), BATCHES), plain(file, TOKENS)), abs=1e-3)
    assert result.twin.outputs[0].sqnr_db == approx(weights.outputs[0].sqnr_db, abs=1e-3)
    assert 20 < result.runtime_gap_db < 80 and not result.notes
    assert layers(result)[UP].held_bytes is None and layers(weights)[UP].held_bytes == 4 * 128 * 64
    assert layers(result)[UP].local_sqnr_db == layers(weights)[UP].local_sqnr_db


def test_the_cache_has_the_type_that_is_asked_for(file):
    exact = measured(llama(), file, BATCHES, gguf_cache="f32").outputs[0].sqnr_db
    assert exact == approx(sqnr(outputs(llama(), BATCHES), plain(file, TOKENS, type_k=0, type_v=0)), abs=1e-4)
    with pytest.raises(SpecError, match="cache of `q4_0`"):  # a head is narrower than a block
        measured(llama(), file, BATCHES, gguf_cache="q4_0")


@pytest.mark.parametrize("kept", [slice(None, 12), slice(8, None)])
def test_padding_is_not_fed(file, kept):
    mask = torch.zeros_like(TOKENS)
    mask[:, kept] = 1
    result = measured(llama(), file, [{"input_ids": TOKENS, "attention_mask": mask}])
    expected = sqnr(outputs(llama(), [TOKENS[:, kept]]), plain(file, TOKENS[:, kept]))
    assert result.outputs[0].sqnr_db == approx(expected, abs=0.01)


def test_a_gguf_file_may_be_the_reference(file):
    result = measured(file, file, BATCHES)
    assert 20 < result.outputs[0].sqnr_db < 80 and result.outputs[0].sqnr_db == approx(result.runtime_gap_db)


def test_an_architecture_that_only_llama_cpp_knows_is_gated_without_layers(file, monkeypatch):
    def refuse(path):
        raise SpecError("transformers does not know it.")

    monkeypatch.setattr(huggingface, "_with_gguf_weights", refuse)
    result = measured(llama(), file, BATCHES)
    assert result.outputs[0].sqnr_db == approx(sqnr(outputs(llama(), BATCHES), plain(file, TOKENS)), abs=1e-3)
    assert "transformers does not know it" in result.why_no_layers


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-3000], "not within the file"),
        (lambda data: data.replace(b"llama", b"novel"), "architecture: 'novel'"),
    ],
)
def test_a_broken_file_is_named(file, change, message):
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(SpecError, match=f"m.gguf.*{message}"):
        measured(llama(), file, BATCHES)


def test_a_file_that_was_written_again_is_not_taken_for_the_first(file):
    first = load_model(str(file), backend="x86")
    file.write_bytes(file.read_bytes() + bytes(32))
    with pytest.raises(SpecError, match="written again"):
        measured(llama(), first, BATCHES)


def test_tokens_past_the_vocabulary_are_named(file):
    wider = llama()
    wider.resize_token_embeddings(2 * WORDS, mean_resizing=False)
    with pytest.raises(InputError, match="vocabulary of 48"):
        measured(wider, file, [{"input_ids": TOKENS + WORDS}])


def test_without_llama_cpp_the_message_says_how_to_install_it(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(SpecError, match=r"pip install llama-cpp-python.*--gguf-weights-only"):
        measured(llama(), file, BATCHES)
