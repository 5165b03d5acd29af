"""Whisper with dynamically quantized linears."""

import torch
from transformers import WhisperForConditionalGeneration

import nsreport


def int8(keep_float=("proj_out",)):
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    return torch.ao.quantization.quantize_dynamic(model, nsreport.keep_float_in_dynamic(model, keep_float))
