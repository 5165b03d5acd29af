"""The layers' ranking: python -m benchmarks.ranking [resnet] [distilbert] [distilgpt2] [vit] [detr]

The truth is the logits' squared error when a forward hook adds one layer's local error to the float model.
"""

import re
import sys
import warnings
from contextlib import ExitStack
from functools import partial

import torch
from torch import nn

import nsreport
from benchmarks.faults import weighted_layers
from benchmarks.subjects import call, int8_resnet, photos, sentences, text, vision

LANGUAGE_MODEL = "distilbert/distilgpt2"
DETR_NAMES = (
    (r"conv_encoder\.model\.(conv|bn)1", r"model.embedder.embedder.\1"),
    (r"conv_encoder\.model\.layer(\d)", lambda found: f"model.encoder.stages.{int(found[1]) - 1}.layers"),
    (r"\.(conv|bn)(\d)", lambda found: f".layer.{int(found[2]) - 1}.{found[1]}"),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.bn"),
    (r"\.conv\.", ".convolution."),
    (r"\.bn\.", ".normalization."),
    ("out_proj", "o_proj"),
    (r"\.fc(\d)", r".mlp.fc\1"),
)


def resnet():
    return "ResNet-18, FX static", vision.float_model(), int8_resnet(), photos(64, 16, 8)


def distilbert():
    return "DistilBERT, dynamic", text.float_model(), text.int8_model(), sentences(64, 32, 16)


def distilgpt2():
    from transformers import AutoModelForCausalLM
    from transformers.pytorch_utils import Conv1D

    model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, use_cache=False).eval()
    # torch quantizes nn.Linear, for which GPT-2 has a class of its own.
    for name, module in list(model.named_modules()):
        if isinstance(module, Conv1D):
            linear = nn.Linear(*module.weight.shape)
            linear.load_state_dict({"weight": module.weight.T, "bias": module.bias})
            model.set_submodule(name, linear)
    candidate = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    return "distilgpt2, dynamic", model, candidate, sentences(64, 16, 8, LANGUAGE_MODEL)


def vit():
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
    return "ViT, dynamic", model, torch.ao.quantization.quantize_dynamic(model, {nn.Linear}), photos(64, 4, 4)


class Logits(nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, pixels):
        return self.detector(pixels).logits


def detr():
    """The published weights, with transformers' own ResNet in place of timm's."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    weights = {}
    for name, weight in load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors")).items():
        for old, new in DETR_NAMES:
            name = re.sub(old, new, name)
        weights[name] = weight
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    detector = DetrForObjectDetection(config)
    assert not detector.load_state_dict(weights, strict=False).missing_keys
    model = Logits(detector).eval()
    return (
        "DETR, dynamic",
        model,
        torch.ao.quantization.quantize_dynamic(model, {nn.Linear}),
        photos(64, 4, 4),
    )


@torch.no_grad()
def centred_logits(model, batch):
    result = call(model, batch)
    logits = getattr(result, "logits", result)
    logits = (
        logits[batch["attention_mask"].bool()] if logits.ndim == 3 and isinstance(batch, dict) else logits
    )
    return logits - logits.mean(-1, keepdim=True)


def injected(reference, candidate, layers, batch):
    """The squared error of the logits with each layer's local error alone, and last the candidate's."""
    errors, moved = {}, []

    def record(layer, module, args, result):
        exact = nn.Sequential(*map(reference.get_submodule, layer.ops))(args[0].dequantize())
        errors[layer.name] = result.dequantize() - exact

    def inject(layer, module, args, result):
        return result + errors[layer.name]

    truth = centred_logits(reference, batch)
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(
                candidate.get_submodule(layer.name).register_forward_hook(partial(record, layer))
            )
        whole = (centred_logits(candidate, batch) - truth).square().sum()
    for layer in layers:
        with reference.get_submodule(layer.ops[-1]).register_forward_hook(partial(inject, layer)):
            moved.append((centred_logits(reference, batch) - truth).square().sum())
    return torch.stack([*moved, whole])


def spearman(left, right):
    return float(torch.corrcoef(torch.tensor([left, right]).argsort(1).argsort(1).double())[0, 1])


def correlate(title, reference, candidate, batches):
    current = nsreport.compare(reference, candidate, batches, logits=True).runs[0].current
    modules = weighted_layers(candidate)
    layers = [layer for layer in current.layers if layer.name in modules]
    *truths, whole = sum(injected(reference, candidate, layers, batch) for batch in batches).tolist()
    rankings = {
        "harm": [layer.own_harm for layer in layers],
        "share": [layer.own_share for layer in layers],
        "local SQNR": [-layer.local_sqnr_db for layer in layers],
        "cumulative SQNR": [-layer.cumulative_sqnr_db for layer in layers],
    }
    figures = ", ".join(f"{label} {spearman(values, truths):.3f}" for label, values in rankings.items())
    print(
        f"{title}, {len(layers)} layers, {current.samples} samples: {figures}. "
        f"The harms sum to {sum(rankings['harm']):.2f}, and the true ones to {sum(truths) / whole:.2f}",
        flush=True,
    )
    true = {layer.name: truth / whole for layer, truth in zip(layers, truths, strict=True)}
    shown = sorted(layers, key=lambda layer: -layer.own_harm)[:3]
    for layer in shown:
        how = "measured" if layer.harm_is_measured else "estimated"
        print(f"  {layer.name}: {layer.own_harm:.1%} {how}, and truly {true[layer.name]:.1%}")
    leader = max(true, key=true.get)
    print(
        f"  The true leader, {leader} with {true[leader]:.1%}, "
        f"is {'' if leader in [k.name for k in shown] else 'NOT '}among them."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.backends.quantized.engine = "x86"
    for subject in (resnet, distilbert, distilgpt2, vit, detr):
        if subject.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            correlate(*subject())
