"""Files that compute different things have different digests, and an exporter's notes do not count."""

import numpy as np
import pytest

from nsreport.runtimes.onnx.file import read_onnx
from tests.runtimes.onnx.onnx_files import edit, onnx

TEXT = """
<ir_version: 10, opset_import: ["" : 18, "own" : 1]>
g (float[N, 4] x, bool c) => (float[N, 4] y, float[N, 4] z) {
    a = own.Act <slope = 0.5> (x)
    y = If (c) <
        then_branch = t () => (float[N, 4] b) <float[2] k = {1, 2}> { b = Sub (a, x) },
        else_branch = e () => (float[N, 4] d) { d = Relu (a) }
    >
    z = Softmax <axis = 1> (a)
}
<domain: "own", opset_import: ["" : 18]>
Act <slope> (p) => (q) {
    w = Constant <value = float[1] {3}> ()
    r = LeakyRelu <alpha: float = @slope> (p)
    q = Mul (r, w)
}
"""


def model(text=TEXT):
    proto = onnx.parser.parse_model(text)
    parts = (onnx.numpy_helper.from_array(*each) for each in ((np.ones(1, "f"), "s"), (np.array([2]), "i")))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    return proto


def digest(source):
    return read_onnx(source).digest()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Mul (r, w)", "Add (r, w)"),
        ("{3}", "{4}"),
        ("slope = 0.5", "slope = 0.25"),
        ("Sub (a, x)", "Sub (x, a)"),
        ("{1, 2}", "{1, 3}"),
        ("axis = 1", "axis = 0"),
        ("z = Softmax", "z = own.Softmax"),
        ('"" : 18, "own"', '"" : 12, "own"'),
        ("(float[N, 4] y, float[N, 4] z)", "(float[N, 4] z, float[N, 4] y)"),
        ("float[N, 4] x", "float16[N, 4] x"),
    ],
)
def test_any_change_to_what_a_file_computes_changes_its_digest(old, new):
    assert digest(model(TEXT.replace(old, new))) != digest(model())


@pytest.mark.parametrize("part", ["values", "indices"])
def test_a_sparse_initializer_counts(part):
    changed = model()
    edit(getattr(changed.graph.sparse_initializer[0], part), lambda values: values + 1)
    assert digest(changed) != digest(model())


def test_notes_and_the_order_of_nodes_do_not_count():
    noted = model()
    noted.producer_name = noted.graph.name = "another"
    branch = noted.graph.node[1].attribute[0].g
    for node in (noted.graph.node[0], branch.node[0], noted.functions[0].node[0]):
        node.name = node.doc_string = "models.py:3"
        node.metadata_props.add(key="stack_trace", value="models.py:3")
    noted.graph.node.reverse()
    assert digest(noted) == digest(model())


def test_a_function_s_external_data_is_read(tmp_path):
    proto = model()
    edit(proto.functions[0].node[0].attribute[0].t, lambda values: values)
    expected = digest(proto)
    onnx.save(
        proto,
        tmp_path / "m.onnx",
        save_as_external_data=True,
        location="data",
        size_threshold=0,
        convert_attribute=True,
    )
    assert digest(tmp_path / "m.onnx") == expected
    (tmp_path / "data").write_bytes(bytes((tmp_path / "data").stat().st_size))
    assert digest(tmp_path / "m.onnx") != expected
