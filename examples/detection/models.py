"""DETR with dynamically quantized linears."""

import json
import re
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

import nsreport

NAME = "facebook/detr-resnet-50"
RENAMED = {
    r"model\.conv1": "model.embedder.embedder.convolution",
    r"model\.bn1": "model.embedder.embedder.normalization",
    r"\.layer(\d)\.": lambda found: f".encoder.stages.{int(found[1]) - 1}.layers.",
    r"\.conv(\d)": lambda found: f".layer.{int(found[1]) - 1}.convolution",
    r"\.bn(\d)": lambda found: f".layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def float_model():
    """The published weights on transformers' own ResNet, so that neither timm nor torchvision is needed."""
    labels = json.loads(Path(hf_hub_download(NAME, "config.json")).read_text())["id2label"]
    without_timm = {"backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}
    config = DetrConfig(
        backbone_config=ResNetConfig(out_features=["stage4"]), id2label=labels, **without_timm
    )
    weights = load_file(hf_hub_download(NAME, "model.safetensors"))
    for old, new in RENAMED.items():
        weights = {re.sub(old, new, key): each for key, each in weights.items() if "num_batches" not in key}
    return DetrForObjectDetection.from_pretrained(None, config=config, state_dict=weights).eval()


def int8(keep_float=()):
    model = float_model()
    return torch.ao.quantization.quantize_dynamic(model, nsreport.keep_float_in_dynamic(model, keep_float))
