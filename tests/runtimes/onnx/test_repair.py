"""Keeping layers in float, and following the advice."""

import pytest

import nsreport
from tests.oracle import measured
from tests.runtimes.onnx import onnx_files as files


@pytest.mark.parametrize(
    ("name", "flow", "keyword", "kept"),
    [
        ("vision", "static", "nodes_to_exclude", ["first.conv2", "right"]),
        ("vision", "qoperator", "nodes_to_exclude", ["stem", "head"]),
        ("mlp", "dynamic", "nodes_to_exclude", ["fc2"]),
        ("text", "dynamic", "nodes_to_exclude", ["embed", "block.key", "lstm"]),
        ("text", "blocks", "nodes_to_exclude", ["block.value"]),
        ("mlp", "float16", "node_block_list", ["fc1"]),
    ],
)
def test_the_helper_keeps_just_those_weights_in_float(made, tmp_path, name, flow, keyword, kept):
    model, batches, source = made(name)

    def floats(file):
        found = measured(model, file, batches, blame_batches=0).layers
        return {layer.name for layer in found if layer.weights and layer.settings.weight is None}

    nodes = nsreport.keep_float_nodes(model, source, batches[0], kept)
    file = getattr(files, flow)(source, tmp_path / "q.onnx", batches, **{keyword: nodes})
    assert floats(file) - floats(made(name, flow)[2]) == set(kept)


def test_the_helper_refuses_a_name_that_is_no_layer_and_nodes_without_names(made):
    model, batches, source = made("mlp")
    assert nsreport.keep_float_nodes(model, source, batches[0], ["quantize"]) == []
    with pytest.raises(nsreport.NsreportError, match="Did you mean `fc3`"):
        nsreport.keep_float_nodes(model, source, batches[0], ["fc33"])
    with pytest.raises(nsreport.NsreportError, match="have no names"):
        nsreport.keep_float_nodes(model, files.scrambled(source), batches[0], ["fc1"])
