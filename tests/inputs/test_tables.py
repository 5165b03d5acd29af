import json
from types import SimpleNamespace

import pytest
import torch

from nsreport.config.options import Options
from nsreport.errors import InputError
from nsreport.inputs.batches import load_batches
from nsreport.inputs.spool import describe_batches

TEXTS, LABELS = ["one, two", 'café "3"', "two\nlines"], [0, 1, 0]
RECORDS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)
BODY = '"one, two",0\n"café ""3""",1\n"two\nlines",0\n'
CSV = f"text,label\n{BODY}"
SEMICOLONS = 'text;label\none, two;0,0\n"café ""3""";1,0\n"two\nlines";0,0\n'


def count_letters(lines):
    return torch.tensor([[len(line)] for line in lines])


class Classifier:
    def __init__(self, **label2id):
        self.config = SimpleNamespace(label2id=label2id)

    def __call__(self, lengths): ...


@pytest.fixture
def read(tmp_path):
    def read(name, content, model=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        options = Options(inputs=str(tmp_path / name), tokenizer=f"{__file__}:count_letters", **options)
        return list(load_batches(options, model or Classifier()))

    return read


def notes(batches):
    return " ".join(describe_batches(batches).notes)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("cp1252")),
        ("a.csv", SEMICOLONS),
        ("a.csv", f"sep=;\n{SEMICOLONS}".encode("utf-8-sig")),
        ("a.csv", f"Text,\nExported today,\n,\n TEXT , Label\n\n{BODY},\n"),
        ("a.csv", ',Sentence,label,\n0,"one, two",0.0,\n1,"café ""3""",1.0,\n2,"two\nlines",0.0,\n'),
        ("a.csv", CSV.replace(",1\n", ",TRUE\ntext,label\n").replace(",0", ",FALSE")),
        ("a.tsv", 'label\tprompt\n0\tone, two\n1\tcafé "3"\n0\t"two\nlines"\n'.encode("utf-16")),
        ("a.jsonl", LINES),
        ("a.jsonl", LINES.replace('"text"', '"Text"', 1).replace("1}", '"1"}\n')),
        ("a.json", LINES),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
        ("a.json", json.dumps({"text": TEXTS, "label": LABELS})),
        ("a.json", json.dumps({"text": dict(enumerate(TEXTS)), "label": dict(enumerate(LABELS))})),
        ("a.json", json.dumps({"columns": ["text", "label"], "data": list(zip(TEXTS, LABELS, strict=True))})),
    ],
)
def test_every_way_to_save_a_table_gives_the_same_samples(read, name, content):
    batches = read(name, content, batch_size=2)
    assert [batch.names for batch in batches] == [tuple(TEXTS[:2]), tuple(TEXTS[2:])]
    assert [batch.args[0].tolist() for batch in batches] == [[[8], [8]], [[9]]]
    assert [(b.labels.tolist(), b.labels.dtype) for b in batches] == [
        ([0, 1], torch.int64),
        ([0], torch.int64),
    ]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.txt", "a\u2028b\nc\fd\x85e\n", ["a\u2028b", "c\fd\x85e"]),
        ("a.txt", 'text,label\n"a",1\n', ["text,label", '"a",1']),
        ("a.csv", 'text\na, b; c\n"d ""e"""\nf\u2028g\n', ["a, b; c", 'd "e"', "f\u2028g"]),
        ("a.csv", f"text,label\n{'a' * 200_000},1\n", ["a" * 200_000]),
        ("a.tsv", 'text\tlabel\n"a b\t0\nc"\t1\n', ['"a b', 'c"']),
        ("a.tsv", 'text\tlabel\n"a" b\t0\n', ['"a" b']),
        ("a.jsonl", '{"text": "a\u2028b "}', ["a\u2028b "]),
        ("a.json", '["a", "b"]', ["a", "b"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_text_is_kept_whole(read, name, content, texts):
    assert list(read(name, content)[0].names) == texts


def test_columns_can_be_named_in_a_file_of_any_extension(read):
    [batch] = read("a.txt", "text\tReview\tStars\nx\tgood\t4.5\n", column="review", label_column="stars")
    assert (batch.names, batch.labels.tolist()) == (("good",), [4.5])


def test_labels_can_be_turned_off(read):
    assert read("a.csv", "text,label\na,1\nb,?\n", labels="none")[0].labels is None


@pytest.mark.parametrize(
    ("written", "classes", "expected", "note"),
    [
        ("bad Good", {"good": 0, "BAD": 1}, [1, 0], "`Good` is 0, `bad` is 1"),
        ("1 2.0", {"1": 0, "2": 1}, [0, 1], "`1` is 0"),
        ("1 N/A", {}, [1, -100], "1 sample with no label"),
    ],
)
def test_labels_become_the_models_class_indices(read, written, classes, expected, note):
    rows = "".join(f"a,{label}\n" for label in written.split())
    batches = read("a.csv", f"text,label\n{rows}", Classifier(**classes))
    assert batches[0].labels.tolist() == expected
    assert note in notes(batches)


def test_names_that_the_model_does_not_know_are_not_numbered_by_guess(read):
    batches = read("a.csv", "text,label\na,spam\nb,ham\n", Classifier(LABEL_0=0, LABEL_1=1))
    assert batches[0].labels == ["spam", "ham"]
    assert "no accuracy" in notes(batches)


@pytest.mark.parametrize(
    ("name", "content", "options", "note"),
    [
        ("a.txt", "café\n".encode("cp1252"), {}, "read as Windows-1252"),
        ("a.txt", "text\tlabel\na\t1\n", {}, "--column text"),
        ("a.csv", f"Reviews\n{CSV}", {}, "on line 2"),
        ("a.csv", f"{CSV},1\n", {}, "1 row with no `text`"),
        ("a.csv", f"{CSV}Total,1\n", {}, "The last row of `a.csv`, `Total`"),
        ("a.csv", "prompt,text\na,b\n", {}, "`text` of `a.csv`, not `prompt`"),
        ("a.csv", "text,class\na,1\n", {}, "--label-column"),
        ("a.csv", "text,label\na,0\nb,0\nc,1\n", {"max_samples": 2}, "all have one label"),
    ],
)
def test_what_was_assumed_is_noted(read, name, content, options, note):
    assert note in notes(read(name, content, **options))


def test_a_plain_table_gets_no_note(read):
    assert notes(read("a.csv", CSV)) == ""


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "texts,label\na,1\n", {}, "no column `text`.*Did you mean `texts`.*--column"),
        ("a.csv", CSV, {"label_column": "lable"}, "no column `lable`.*Did you mean `label`"),
        ("a.csv", "text,text\na,b\n", {}, "two columns are named `text`"),
        ("a.csv", "text,Label,LABEL\na,0,1\n", {}, "two columns are named `Label`"),
        ("a.csv", "text,label\n", {}, "no rows"),
        ("a.csv", f"{CSV}a, b,1\n", {}, "Line 6 .* 3 cells"),
        ("a.csv", f"{CSV}Total\n", {}, "Line 6 .* 1 cell"),
        ("a.csv", 'text,label\n"a,1\nb,0\n', {}, "Line 2 .* quote"),
        ("a.csv", "text,label\na,1\nb,one\n", {}, "Line 3 .* `one`"),
        ("a.csv", "text;label\na;1,234\n", {}, "Line 2 .* ambiguous"),
        ("a.csv", "text,label\na,good\nb,god\n", {"model": Classifier(good=1)}, "Line 3 .*mean `good`"),
        ("a.jsonl", f'{LINES}{{"text": }}', {}, "Line 4 .* not valid JSON"),
        ("a.jsonl", '{"text": ["a"]}\n{"text": "b"}', {}, "Line 1 .* not text"),
        ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), {}, "ambiguous.*`train`, `test`"),
        ("a.json", json.dumps({"text": TEXTS, "label": [1]}), {}, "differ in their rows"),
        ("a.json", '[{"text": "a", "text": "b"}]', {}, "two values for `text`"),
        ("a.json", "[[1, 2]]", {}, r"Record 1 .*\.npy"),
        ("a.json", "[" * 100_000, {}, "too deeply"),
        ("a.parquet", "PAR1", {}, "Save it as CSV"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_or_ambiguous_table_names_the_cause(read, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(name, content, **options)
