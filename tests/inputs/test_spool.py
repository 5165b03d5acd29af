import gc
import weakref
from dataclasses import dataclass

import pytest
import torch

from nsreport.errors import InputError
from nsreport.inputs.batch import Batch
from nsreport.inputs.spool import SpooledBatches, describe_batches, write_batches

X = torch.arange(24.0).reshape(2, 3, 2, 2)


@dataclass
class Boxes:
    corners: torch.Tensor


def test_batches_come_back_in_order_with_the_hash_that_memory_gives(tmp_path):
    images = X.contiguous(memory_format=torch.channels_last)
    others = {"flag": True, "none": None, "boxes": Boxes(X), "mixed": [X.bfloat16(), X > 3, X[0, 0, 0, 0]]}
    batches = [Batch((images + index,), others, torch.tensor([index, 0])) for index in range(12)]
    written = write_batches(batches, tmp_path)
    spooled = SpooledBatches(tmp_path)
    assert (written.batches, written.samples) == (12, 24)
    assert written == describe_batches(batches) == describe_batches(spooled)
    assert [int(batch.labels[0]) for batch in spooled] == list(range(12))
    assert [int(batch.labels[0]) for batch in spooled[1::5]] == [1, 6, 11]
    assert torch.equal(spooled[-1].args[0], X + 11)
    assert spooled[0].args[0].stride() == images.stride()


def test_the_hash_tells_values_types_shapes_and_structure_apart():
    different = [
        [Batch((X,))],
        [Batch((X + 1e-3,))],
        [Batch((X.view(torch.int32),))],
        [Batch((X.view(2, 12),))],
        [Batch((X[:1],)), Batch((X[1:],))],
        [Batch((X, X))],
        [Batch(((X, X),))],
        [Batch((X,), labels=X)],
        [Batch(kwargs={"a": X})],
        [Batch(kwargs={"b": X})],
        [Batch((Boxes(X),))],
        [Batch((Boxes(-X),))],
    ]
    assert len({describe_batches(batches).sha256 for batches in different}) == len(different)


def test_names_and_notes_are_kept_and_stay_out_of_the_hash(tmp_path):
    written = write_batches([Batch((X,), names=("a", "b"), notes=("A note.",))] * 2, tmp_path)
    assert (SpooledBatches(tmp_path)[1].names, written.notes) == (("a", "b"), ["A note."])
    assert written.sha256 == describe_batches([Batch((X,))] * 2).sha256


def test_a_slice_writes_only_its_own_values(tmp_path):
    big = torch.zeros(1000, 1000)
    write_batches([Batch((big[:2],), {"a": [big[2:4]]}, big[:2, 0])], tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < big.nbytes / 100


def test_earlier_batches_are_let_go_while_writing(tmp_path):
    made = []

    def batches():
        for _ in range(5):
            tensor = X.clone()
            made.append(weakref.ref(tensor))
            yield Batch((tensor,))
        gc.collect()
        assert [reference() is None for reference in made[:-1]] == [True] * 4

    assert write_batches(batches(), tmp_path).batches == 5


def test_a_second_write_leaves_nothing_of_the_first(tmp_path):
    write_batches([Batch((X,))] * 3, tmp_path)
    write_batches([Batch((X,))], tmp_path)
    assert len(SpooledBatches(tmp_path)) == 1


@pytest.mark.parametrize(("batches", "message"), [([], "no batches"), ([Batch((X, lambda: 1))], "be saved")])
def test_inputs_that_cannot_be_spooled_are_refused(tmp_path, batches, message):
    with pytest.raises(InputError, match=message):
        write_batches(batches, tmp_path)
