"""DistilBERT, fine-tuned on SST-2, with dynamically quantized linears."""

import torch
from transformers import AutoModelForSequenceClassification

import nsreport

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def float_model():
    return AutoModelForSequenceClassification.from_pretrained(NAME).eval()


def int8_model(keep_float=()):
    model = float_model()
    return torch.ao.quantization.quantize_dynamic(model, nsreport.keep_float_in_dynamic(model, keep_float))
