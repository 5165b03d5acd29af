"""Folders and files that quantizer libraries write, loaded by their path alone."""

import copy
from importlib import import_module

import pytest
import torch
from pytest import approx

from nsreport.errors import SpecError
from nsreport.models.loading import load_model
from tests import libraries
from tests.oracle import layers, measured, outputs, sqnr

transformers = pytest.importorskip("transformers", minversion="5")
pytest.importorskip("accelerate")

WIDTH, HEADS, WORDS = 64, 4, 48
DATA = [{"input_ids": torch.arange(24).view(2, 12)}]
UP = "model.layers.0.mlp.up_proj"


@pytest.fixture(autouse=True)
def offline():
    with libraries.offline():
        yield


def llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=WORDS, hidden_size=WIDTH, intermediate_size=128, num_hidden_layers=1,
        num_attention_heads=HEADS, tie_word_embeddings=True, use_cache=False,
    )  # fmt: skip
    return transformers.LlamaForCausalLM(config).eval()


def through_transformers(config):
    def save(folder):
        llama().save_pretrained(folder / "float")
        model = transformers.LlamaForCausalLM.from_pretrained(folder / "float", quantization_config=config())
        model.save_pretrained(folder)
        return model

    return save


def bitsandbytes(**options):
    libraries.bitsandbytes_api()
    return transformers.BitsAndBytesConfig(**options)


def save_compressed(folder):
    model = libraries.compressed_tensors(
        llama(), num_bits=4, strategy="group", group_size=32, ignore=["lm_head"]
    )
    packed = copy.deepcopy(model)
    compressor = import_module("compressed_tensors").ModelCompressor.from_pretrained_model(packed)
    compressor.compress_model(packed)
    packed.save_pretrained(folder)
    compressor.update_config(folder)
    return model


def save_quanto(folder):
    model = libraries.quanto_api().QuantizedModelForCausalLM.quantize(
        llama(), weights="qint4", exclude="lm_head"
    )
    model.save_pretrained(folder)
    return model._wrapped


FORMATS = {
    "bitsandbytes-4": (
        through_transformers(lambda: bitsandbytes(load_in_4bit=True, bnb_4bit_quant_type="nf4")),
        4,
    ),
    "bitsandbytes-8": (through_transformers(lambda: bitsandbytes(load_in_8bit=True)), 8),
    "torchao-8": (
        through_transformers(
            lambda: transformers.TorchAoConfig(libraries.torchao_api().Int8WeightOnlyConfig())
        ),
        8,
    ),
    "compressed-tensors-4": (save_compressed, 4),
    "quanto-4": (save_quanto, 4),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_folder_gives_the_model_that_was_saved(name, tmp_path):
    save, bits = FORMATS[name]
    saved = save(tmp_path)
    result = measured(llama(), load_model(f"hf:{tmp_path}", backend="x86"), DATA)
    assert result.outputs[0].sqnr_db == approx(sqnr(outputs(llama(), DATA), outputs(saved, DATA)), abs=0.05)
    assert result.flow == name[:-2] and layers(result)[UP].settings.weight.bits == bits
    assert not result.findings and not result.doubts and not result.unmatched and not result.keeps_state


def test_a_format_that_cannot_run_here_is_named(tmp_path):
    model = llama()
    model.config.quantization_config = {"quant_method": "eetq"}
    model.save_pretrained(tmp_path)
    with pytest.raises(SpecError, match="quantized with `eetq`"):
        load_model(str(tmp_path), backend="x86")


def write_gguf(model, path):
    """As llama.cpp's converter does. Gives each weight's values and the bytes of the matrices."""
    gguf = pytest.importorskip("gguf")
    writer, names = gguf.GGUFWriter(path, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    writer.add_block_count(1)
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(128)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_rope_dimension_count(WIDTH // HEADS)
    writer.add_layer_norm_rms_eps(model.config.rms_norm_eps)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("no_vocab")
    values, size = {}, 0
    for name, weight in model.named_parameters():
        weight, kind = weight.data, gguf.GGMLQuantizationType["Q8_0" if "embed" in name else "Q4_0"]
        if weight.ndim == 1:
            writer.add_tensor(names.get_name(name, [".weight"]), weight.numpy())
            continue
        values[name] = torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind))
        if "q_proj" in name or "k_proj" in name:
            weight = weight.view(HEADS, 2, -1, WIDTH).transpose(1, 2).reshape(weight.shape)
        blocks = gguf.quantize(weight.numpy(), kind)
        writer.add_tensor(names.get_name(name, [".weight"]), blocks, raw_dtype=kind)
        size += blocks.nbytes
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return values, size


def test_a_gguf_file_is_measured_on_its_weights_if_that_is_asked_for(tmp_path):
    model, rounded = llama(), llama()
    values, size = write_gguf(model, tmp_path / "model.gguf")
    rounded.load_state_dict(values | {"lm_head.weight": values["model.embed_tokens.weight"]}, strict=False)
    result = measured(model, tmp_path / "model.gguf", DATA, gguf_weights_only=True)
    assert result.outputs[0].sqnr_db == approx(sqnr(outputs(model, DATA), outputs(rounded, DATA)), abs=0.05)
    stored = {name: layers(result)[name].settings.weight for name in (UP, "lm_head")}
    assert [(each.dtype, each.bits, each.group_size) for each in stored.values()] == [
        ("Q4_0", 4, 32),
        ("Q8_0", 8, 32),
    ]
    assert result.flow == "gguf" and result.coverage.weight_bytes == size
    assert not result.findings and not result.doubts
    assert any("only the weights' error is measured" in note for note in result.notes)


@pytest.mark.parametrize("gate", ["Q8_0", "Q4_0", "F32"])
def test_the_experts_of_a_gguf_file_have_its_types_and_size(tmp_path, gate):
    gguf, transformers = pytest.importorskip("gguf"), pytest.importorskip("transformers", "5")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "moe_intermediate_size": 768, "intermediate_size": 32, "vocab_size": WORDS}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32, "num_hidden_layers": 1}
    experts = {"num_experts": 3, "num_experts_per_tok": 3}
    config = transformers.Qwen3MoeConfig(**sizes, **heads, **experts, use_cache=False)
    model, writer = (
        transformers.Qwen3MoeForCausalLM(config).eval(),
        gguf.GGUFWriter(tmp_path / "m.gguf", "qwen3moe"),
    )
    facts = dict.fromkeys(["embedding_length", "feed_forward_length", "key_length", "context_length"], 32)
    facts |= dict.fromkeys(["block_count", "head_count", "head_count_kv"], 1)
    facts |= {
        "expert_count": 3,
        "expert_used_count": 3,
        "expert_feed_forward_length": 768,
        "vocab_size": WORDS,
    }
    for fact, value in facts.items():
        getattr(writer, f"add_{fact}")(value)
    names, size = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3MOE, 1), 0
    for name, weight in model.state_dict().items():
        parts = {names.get_name(name.removesuffix(".weight")): weight}
        if "gate_up" in name:
            parts = {"blk.0.ffn_gate_exps": weight[:, :768], "blk.0.ffn_up_exps": weight[:, 768:]}
        for part, values in parts.items():
            kind = gguf.GGMLQuantizationType[
                gate if "gate_exps" in part else "Q8_0" if values.ndim > 1 else "F32"
            ]
            blocks = gguf.quantize(values.contiguous().numpy(), kind)
            writer.add_tensor(f"{part}.weight", blocks, raw_dtype=kind)
            size += blocks.nbytes * (values.ndim > 1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    result = measured(model, tmp_path / "m.gguf", DATA, gguf_weights_only=True)
    assert result.coverage.weight_bytes == size
    found = {k.settings.weight.dtype for k in result.layers if "experts" in k.name and k.weights}
    assert {part for dtype in found for part in dtype.split("+")} == {gate, "Q8_0"}


def test_a_gguf_file_against_a_bfloat16_baseline_raises_no_doubt(tmp_path):
    model = llama().bfloat16()
    write_gguf(copy.deepcopy(model).float(), tmp_path / "model.gguf")
    result = measured(
        model, load_model(f"hf:{tmp_path / 'model.gguf'}", backend="x86"), DATA, gguf_weights_only=True
    )
    assert not result.findings and not result.doubts


def test_a_cut_gguf_file_and_its_folder_each_get_advice(tmp_path):
    path = tmp_path / "model.gguf"
    write_gguf(llama(), path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(SpecError, match=r"model\.gguf.*file is whole"):
        measured(llama(), path, DATA, gguf_weights_only=True)
    with pytest.raises(SpecError, match="Name the file"):
        load_model(str(tmp_path), backend="x86")
