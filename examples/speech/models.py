"""Whisper with dynamically quantized linears."""

import torch
from transformers import WhisperForConditionalGeneration

import nsreport

# A few large inputs take all the levels of these layers, and whole transcripts can be lost.
WIDE_INPUTS = ("model.encoder.layers.1.fc2", "model.encoder.layers.2.fc2", "model.decoder.layers.1.fc2")


def int8(keep_float=("proj_out", *WIDE_INPUTS)):
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    return torch.ao.quantization.quantize_dynamic(model, nsreport.keep_float_in_dynamic(model, keep_float))
