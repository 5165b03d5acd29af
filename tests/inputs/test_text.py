import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.data import DataLoader
from transformers import BertConfig, PreTrainedTokenizerFast

from nsreport.config.options import Options
from nsreport.errors import InputError
from nsreport.inputs.batches import as_batches, load_batches

VOCABULARY = {"<end>": 0, "<unknown>": 1, "good": 2, "bad": 3, "café": 4}
CLEAN = "good café\nbad\ngood\n"


def model(input_ids, attention_mask=None): ...


def count_letters(lines):
    return torch.tensor([[len(line)] for line in lines])


def count_twice(lines):
    return {"a": count_letters(lines), "b": count_letters(lines)}


def build_counter():
    return count_letters


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """Has no padding token, like GPT-2's."""
    words = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<unknown>"))
    words.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    names = ["input_ids", "token_type_ids", "attention_mask"]
    folder = tmp_path_factory.mktemp("tokenizer")
    saved = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", model_input_names=names)
    saved.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.rstrip().encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r").encode(),
        ("\n" + CLEAN.replace("\n", "\t\n \n\n")).encode(),
    ],
)
def test_any_editor_gives_the_same_tokens(tmp_path, tokenizer, data):
    (tmp_path / "a.txt").write_bytes(data)
    batches = load_batches(Options(inputs=str(tmp_path / "a.txt"), tokenizer=tokenizer, batch_size=2), model)
    assert [{key: value.tolist() for key, value in batch.kwargs.items()} for batch in batches] == [
        {"input_ids": [[2, 4], [3, 0]], "attention_mask": [[1, 1], [1, 0]]},
        {"input_ids": [[2]], "attention_mask": [[1]]},
    ]


def test_a_long_line_is_cut_and_a_model_of_one_argument_gets_the_ids(tokenizer):
    batch, rest = as_batches(["bad " * 600], Options(tokenizer=tokenizer), lambda tokens: None)
    assert rest.args[0].shape[1] >= 600 - 512
    assert batch.args[0].tolist() == [[3] * 512]


@pytest.mark.parametrize(
    ("forward", "keys"),
    [
        (lambda input_ids, **kwargs: None, {"input_ids", "attention_mask", "token_type_ids"}),
        (lambda input_ids, attention_mask=None, **kwargs: None, {"input_ids", "attention_mask"}),
        (lambda tokens, attention_mask=None: None, {"tokens", "attention_mask"}),
        (lambda input_ids: None, {"input_ids"}),
    ],
)
def test_the_model_gets_what_its_signature_takes(tokenizer, forward, keys):
    [batch] = as_batches(["good bad", "bad bad"], Options(tokenizer=tokenizer), forward)
    assert (batch.kwargs.keys(), batch.names) == (keys, ("good bad", "bad bad"))


def test_a_model_without_a_mask_gets_no_padding(tokenizer):
    lines = ["good bad", "bad bad", "good", "bad good", "bad"]
    options = Options(tokenizer=tokenizer, max_samples=4)
    batches = as_batches([(lines, [0, 1, 2, 3, 4])], options, lambda tokens: None)
    assert [(each.args[0].tolist(), each.labels.tolist(), each.names) for each in batches] == [
        ([[2, 3], [3, 3]], [0, 1], ("good bad", "bad bad")),
        ([[2]], [2], ("good",)),
        ([[3, 2]], [3], ("bad good",)),
    ]


def test_a_datasets_column_of_text_is_tokenized(tokenizer):
    rows = DataLoader(
        [{"sentence": "good", "label": 1, "idx": 0}, {"sentence": "bad", "label": 0, "idx": 1}], 2
    )
    [batch] = as_batches(rows, Options(tokenizer=tokenizer), model)
    assert (batch.kwargs["input_ids"].tolist(), batch.labels.tolist()) == ([[2], [3]], [1, 0])


@pytest.mark.parametrize("name", ["count_letters", "build_counter"])
def test_a_tokenizer_may_be_a_function_or_its_factory(name):
    options = Options(tokenizer=f"{__file__}:{name}", max_samples=2)
    [batch] = as_batches([(["a", "bcd", "ef"], [1, 0, 1])], options, model)
    assert (batch.args[0].tolist(), batch.labels.tolist()) == ([[1], [3]], [1, 0])


def test_a_model_of_one_argument_gets_a_labelled_encoding_whole():
    options = Options(tokenizer=f"{__file__}:count_twice")
    [batch] = as_batches([(["a", "b\udcff"], [1, 0])], options, lambda encoding: None)
    assert (list(batch.args[0]), batch.labels.tolist(), batch.names) == (["a", "b"], [1, 0], ("a", "b?"))


def test_a_folder_without_a_vocabulary_is_no_tokenizer(tmp_path):
    BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"no vocabulary|cannot be loaded"):
        list(as_batches(["good"], Options(tokenizer=str(tmp_path)), model))
