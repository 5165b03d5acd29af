import errno
import itertools
import mmap
import os
import random
from collections import UserDict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from nsreport.config.options import Options
from nsreport.errors import InputError
from nsreport.graph.nests import tensors_in
from nsreport.inputs.batches import as_batches, load_batches

X = torch.arange(30.0).reshape(10, 3)
Y = torch.arange(10) % 4
IDS = torch.arange(40).reshape(10, 4)
MASK = (IDS % 4 < 3).long()
LINEAR = nn.Linear(3, 4)


def takes_two(a, b): ...
def takes_mask(input_ids=None, attention_mask=None, labels=None, **more): ...
def takes_lengths(x, lengths=None): ...
def takes_anything(*args, **kwargs): ...


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y.tolist(), strict=True)


class Rows:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return {"input": X[index].tolist(), "label": int(Y[index])}


def read(source, model=LINEAR, **options):
    return list(as_batches(source, Options(**options), model))


def read_file(path, **options):
    return list(load_batches(Options(inputs=str(path), **options), LINEAR))


def joined(batches):
    return torch.cat([(*batch.args, *batch.kwargs.values())[0] for batch in batches])


def assert_labelled_samples(batches):
    assert [(len(b.args) + len(b.kwargs), b.size) for b in batches] == [(1, 4), (1, 4), (1, 2)]
    assert torch.equal(joined(batches), X)
    assert torch.equal(torch.cat([batch.labels for batch in batches]), Y)


@pytest.mark.parametrize(
    "source",
    [
        (X, Y),
        [X, Y],
        [(X, Y)],
        [(X, Y.tolist())],
        (X.numpy(), Y.numpy()),
        {"input": X, "labels": Y},
        UserDict(pixels=X, label=Y),
        [({"input": X}, Y)],
        TensorDataset(X, Y),
        Stream,
        Rows(),
        DataLoader(TensorDataset(X, Y), batch_size=4),
        DataLoader(Stream(), batch_size=4),
        lambda: zip(X.split(4), Y.split(4), strict=True),
    ],
)
def test_every_form_gives_the_same_samples_and_labels(source):
    assert_labelled_samples(read(source, batch_size=4))


@pytest.mark.parametrize(
    "save",
    [
        lambda file: torch.save((X, Y), file),
        lambda file: torch.save({"input": X, "labels": Y}, file),
        lambda file: torch.save(list(zip(X.split(4), Y.split(4), strict=True)), file),
        lambda file: np.savez(file, X.numpy(), Y.numpy()),
        lambda file: np.savez_compressed(file, x=X.numpy(), y=Y.numpy()),
        lambda file: save_file({"pixels": X, "label": Y}, file.name),
    ],
)
def test_every_kind_of_file_is_told_by_content(tmp_path, save):
    with (tmp_path / "data").open("wb") as file:
        save(file)
    assert_labelled_samples(read_file(tmp_path / "data", batch_size=4))


@pytest.mark.parametrize(
    "array", [X.double().numpy(), X.numpy().astype(">f8"), np.asfortranarray(X.double())]
)
def test_a_float64_array_keeps_its_dtype_in_any_layout(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    values = joined(read_file(tmp_path / "x.npy", batch_size=3))
    assert values.dtype == torch.float64
    assert torch.equal(values, X.double())


def refuse_maps(monkeypatch, code, accesses):
    real = mmap.mmap

    def refusing(*args, access, **options):
        if access in accesses:
            raise OSError(code, os.strerror(code))
        return real(*args, access=access, **options)

    monkeypatch.setattr(mmap, "mmap", refusing)


@pytest.mark.parametrize(
    ("code", "accesses"),
    [(errno.ENOMEM, [mmap.ACCESS_COPY]), (errno.ENODEV, [mmap.ACCESS_COPY, mmap.ACCESS_READ])],
)
def test_an_array_that_cannot_be_mapped_is_read_all_the_same(tmp_path, monkeypatch, code, accesses):
    np.save(tmp_path / "x.npy", X)
    refuse_maps(monkeypatch, code, accesses)
    assert torch.equal(joined(read_file(tmp_path / "x.npy", batch_size=3)), X)


def test_an_array_that_does_not_fit_is_not_called_damaged(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    refuse_maps(monkeypatch, errno.ENOMEM, [mmap.ACCESS_COPY, mmap.ACCESS_READ])
    monkeypatch.setattr(np, "fromfile", lambda *_, **__: np.empty(2**60, np.uint8))
    with pytest.raises(InputError, match="does not fit in the memory"):
        read_file(tmp_path / "x.npy")


def test_a_lone_array_in_an_archive_does_not_depend_on_the_parameters_name(tmp_path):
    np.savez(tmp_path / "x.npz", input=X.numpy())
    [batch] = read_file(tmp_path / "x.npz")
    assert (len(batch.args), batch.kwargs) == (1, {})


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        (X, [10]),
        (torch.ones(260, 3), [16] * 16 + [4]),
        (torch.ones(17, 250_000), [16, 1]),
        (X.split(5), [5, 5]),
        ([X, X[:0], X[:1]], [10, 1]),
        (TensorDataset(torch.ones(20, 3)), [16, 4]),
        ([torch.ones(2, 5, 3), torch.ones(2, 7, 3)], [2, 2]),
    ],
)
def test_without_a_batch_size_only_large_arrays_and_datasets_are_cut(source, sizes):
    assert [batch.size for batch in read(source)] == sizes


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 10), st.none() | st.integers(1, 12), st.none() | st.integers(1, 12))
def test_cutting_keeps_the_first_samples_in_order_with_their_labels(given_size, batch_size, max_samples):
    source = zip(X.split(given_size), Y.split(given_size), strict=True)
    batches = read(source, batch_size=batch_size, max_samples=max_samples)
    assert torch.equal(joined(batches), X[:max_samples])
    assert torch.equal(torch.cat([batch.labels for batch in batches]), Y[:max_samples])
    assert max(batch.size for batch in batches) <= (batch_size or given_size)


def test_cutting_shares_what_has_no_sample_axis():
    batches = read({"a": X, "b": X[:1], "c": 2.5}, takes_anything, batch_size=6)
    assert [(len(b.kwargs["a"]), len(b.kwargs["b"]), b.kwargs["c"]) for b in batches] == [
        (6, 1, 2.5),
        (4, 1, 2.5),
    ]


def takes_images(images, targets=None): ...


@pytest.mark.parametrize("count", [1, 3, 5])
@pytest.mark.parametrize("form", [list, tuple, lambda items: [{"image": item} for item in items]])
@pytest.mark.parametrize(("model", "channels"), [(takes_lengths, 3), (takes_images, 1)])
def test_each_image_of_a_list_is_a_sample(model, channels, form, count):
    images = [torch.full((channels, 8 + index, 8), index) for index in range(count)]
    targets = [{"boxes": torch.zeros(index, 4)} for index in range(count)]
    source = [(form(images), targets)] * 2
    assert [batch.size for batch in read(source, model)] == [count, count]
    batches = read(source, model, batch_size=2, max_samples=count + 1)
    shapes = [
        (len(target["boxes"]), *tensors_in(item)[0].shape)
        for b in batches
        for item, target in zip(*b.args, strict=True)
    ]
    assert shapes == [(index, channels, 8 + index, 8) for index in (*range(count), 0)]


@pytest.mark.parametrize(
    ("batches", "sizes"),
    [
        ([[torch.ones(70), torch.ones(90)], [torch.ones(80)]], [2, 1]),
        ([[torch.ones(4, 5, 6)] * 2, [torch.ones(3, 5, 6)] * 2], [4, 3]),
        ([[torch.ones(3, 8, 4, 4), torch.ones(3, 16, 2, 2)]], [3]),
        ([[X, X[:1]]], [10]),
    ],
    ids=["waveforms", "two views", "feature maps", "a shared row"],
)
def test_a_list_of_tensors_for_the_whole_batch_is_no_list_of_samples(batches, sizes):
    assert [batch.size for batch in read([(items,) for items in batches])] == sizes


def test_a_list_that_is_read_as_images_by_its_shape_alone_says_so():
    source = [([torch.ones(3, 5, 6)] * 2,)]
    assert "read as one image" in " ".join(read(source)[0].notes)
    assert not read(source, takes_images)[0].notes


def test_a_later_batch_that_cannot_be_images_stops_a_run_that_guessed_so():
    source = [([torch.ones(rows, 5, 6)] * 2,) for rows in (3, 2)]
    with pytest.raises(InputError, match=r"Batch 1 .* first axis has 2.* start with a batch of another size"):
        read(source)
    assert [batch.size for batch in read(source[::-1])] == [2, 3]


def test_a_shuffled_loader_follows_the_seed_and_leaves_the_callers_generators_alone():
    def source():
        noise = random.random() + np.random.rand()
        return DataLoader(X + noise, batch_size=4, shuffle=True)

    first = joined(read(source))
    torch.rand(1), random.random(), np.random.rand()
    before = torch.get_rng_state(), random.getstate()
    assert torch.equal(joined(read(source)), first)
    assert not torch.equal(joined(read(source, seed=1)), first)
    assert not torch.equal(first, first.sort(dim=0).values)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]


def test_a_generator_may_reuse_its_buffer():
    buffer = torch.empty(5, 3)
    assert torch.equal(joined(read(buffer.copy_(part) for part in X.split(5))), X)


def test_an_endless_generator_needs_max_samples():
    assert sum(batch.size for batch in read(itertools.repeat(X), max_samples=25)) == 25
    with pytest.raises(InputError, match=r"10,000 batches.*--max-samples"):
        read(itertools.repeat(X))


@pytest.mark.parametrize(
    ("model", "item", "labels", "arguments", "has_labels"),
    [
        (takes_two, (X, Y), "auto", 2, False),
        (takes_two, (X, X, Y), "auto", 2, True),
        (takes_two, ((X, X), Y), "last", 2, True),
        (takes_mask, (IDS, MASK), "auto", 2, False),
        (takes_mask, (IDS, MASK, Y), "auto", 2, True),
        (takes_mask, (UserDict(input_ids=IDS, attention_mask=MASK), Y), "auto", 2, True),
        (takes_mask, {"input_ids": IDS, "labels": Y}, "auto", 1, True),
        (takes_mask, {"input_ids": IDS, "labels": Y}, "none", 2, False),
        (lambda x, labels: None, {"x": X, "labels": Y}, "auto", 2, False),
        (takes_lengths, (X, Y), "last", 1, True),
        (takes_lengths, (X, Y), "none", 2, False),
        (takes_anything, (X, X), "auto", 2, False),
        (LINEAR, ({"a": X, "b": X},), "auto", 1, False),
        (nn.DataParallel(LINEAR), (X, Y), "auto", 1, True),
    ],
)
def test_the_signature_tells_labels_from_arguments(model, item, labels, arguments, has_labels):
    [batch] = read([item], model, labels=labels)
    assert len(batch.args) + len(batch.kwargs) == arguments
    assert (batch.labels is not None) == has_labels


@pytest.mark.skipif(not hasattr(torch.jit, "load"), reason="this torch has no TorchScript")
def test_torchscript_has_a_signature_too(tmp_path):
    torch.jit.script(LINEAR).save(tmp_path / "a.pt")
    assert_labelled_samples(read((X, Y), torch.jit.load(tmp_path / "a.pt"), batch_size=4))


def decodes(input_ids=None, decoder_input_ids=None, labels=None): ...
def answers(input_ids=None, start_positions=None, end_positions=None): ...


@pytest.mark.parametrize(
    ("item", "is_fed"),
    [
        ({"input_ids": IDS, "labels": IDS + 1}, True),
        (({"input_ids": IDS}, IDS + 1), True),
        ({"input_ids": IDS, "decoder_input_ids": IDS, "labels": IDS + 1}, False),
        ({"input_ids": IDS, "labels": Y}, False),
    ],
)
def test_labels_reach_a_decoder_that_has_nothing_else_to_read(item, is_fed):
    *_, batch = read([item], decodes, batch_size=6)
    assert len(batch.labels) == 4
    assert ("labels" in batch.kwargs) == is_fed
    assert not is_fed or batch.kwargs["labels"].tolist() == batch.labels.tolist() == (IDS[6:] + 1).tolist()


def test_answer_positions_go_to_the_model_or_else_become_the_labels():
    item = {"input_ids": IDS, "start_positions": Y, "end_positions": Y + 1}
    assert read([item], answers)[0].kwargs.keys() == item.keys()
    _, batch = read([item], decodes, batch_size=8)
    assert list(batch.kwargs) == ["input_ids"]
    assert {k: v.tolist() for k, v in batch.labels.items()} == {
        "start_positions": [0, 1],
        "end_positions": [1, 2],
    }


def test_a_collators_extras_name_the_samples_and_stay_from_the_model():
    item = {"id": list("0123456789"), "text": list("abcdefghij"), "input_ids": IDS, "idx": Y}
    _, batch = read([item], decodes, batch_size=8)
    assert (list(batch.kwargs), batch.names) == (["input_ids"], ("i", "j"))
    assert "`id`, `text`, `idx`" in batch.notes[0]


def test_text_that_the_model_takes_is_cut_with_the_tensors():
    _, batch = read([{"x": X, "text": list("abcdefghij")}], lambda x, text: None, batch_size=8)
    assert batch.kwargs["text"] == ["i", "j"]


def test_a_saved_tuple_of_ids_and_mask_is_not_two_batches():
    [batch] = read((IDS, MASK), takes_mask)
    assert torch.equal(batch.args[1], MASK)


@pytest.mark.parametrize(
    ("source", "model", "options", "message"),
    [
        ([(X, Y)], takes_lengths, {}, "ambiguous.*`lengths`.*--labels last"),
        ([(X, Y)], takes_anything, {}, "ambiguous"),
        ([(IDS, IDS)], takes_mask, {}, "ambiguous.*`attention_mask`"),
        ((X, X[:, :1]), LINEAR, {}, "ambiguous.*two batches"),
        ([{"input": X, "label": Y, "labels": Y}], LINEAR, {}, "ambiguous"),
        ([X], LINEAR, {"labels": "last"}, "has no labels"),
        ([(X, X, Y)], LINEAR, {}, "3 arguments, and the model takes `input`"),
        ([{"a": X, "bb": X}], takes_two, {}, "Did you mean `b`"),
        ([X, None], LINEAR, {}, "Batch 1 of the inputs is of type `NoneType`"),
        ([[1.0]], LINEAR, {}, "holds no tensor"),
        ([(X, X[:3])], takes_two, {"batch_size": 4}, "cannot be cut"),
        ([(X, Y[:3])], LINEAR, {"max_samples": 4}, "cannot be cut"),
        (lambda: None, LINEAR, {}, "The inputs are None"),
        (LINEAR, LINEAR, {}, "are a model"),
        (["some text"], LINEAR, {}, "--tokenizer"),
        (lambda: (1 / 0 for _ in "a"), LINEAR, {}, r"(?s)test_inputs\.py.*ZeroDivisionError"),
        (TensorDataset(X) + TensorDataset(IDS), LINEAR, {}, "collate_fn"),
    ],
)
def test_bad_or_ambiguous_inputs_say_what_to_do(source, model, options, message):
    with pytest.raises(InputError, match=message):
        read(source, model, **options)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: path.write_text("a line"), "--tokenizer"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda path: np.save(path, np.array([[1], [1, 2]], dtype=object)), "different lengths"),
        (lambda path: (np.save(path, X), path.write_bytes(path.read_bytes()[:-4])), "cut short"),
        (lambda path: torch.save(TensorDataset(X), path), "--allow-pickle"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, write, message):
    write(tmp_path / "x.npy")
    with pytest.raises(InputError, match=message):
        read_file(tmp_path / "x.npy")
