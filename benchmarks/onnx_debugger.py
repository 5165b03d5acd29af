"""nsreport beside ONNX Runtime's `qdq_loss_debug`, on ResNet-18 in QDQ form.

python -m benchmarks.onnx_debugger [faults] [cost]
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, qdq_loss_debug, quantize_static

BATCH, FAULTS, FAULT_PHOTOS, COUNTS = 8, 30, 2, (32, 128, 256)
# Less of a drop than this would not fail the default gate.
LEAST_DROP_DB = 2
MOST_GIB = int(os.environ.get("MOST_GIB", 16))


class Reader(CalibrationDataReader):
    def __init__(self, batches):
        self.feeds = ({"x": np.asarray(batch)} for batch in batches)

    def get_next(self):
        return next(self.feeds, None)


def prepare(folder, count):
    """Writes the two files, and the photos for either tool to read a batch at a time."""
    import torch

    from benchmarks.subjects import photos, vision

    calibration = photos(0, 16, BATCH)
    shapes = ({0: torch.export.Dim("batch")},)
    options = {"input_names": ["x"], "dynamic_shapes": shapes, "external_data": False, "verbose": False}
    torch.onnx.export(vision.float_model(), (calibration[0],), folder / "float.onnx", dynamo=True, **options)
    quantize_static(
        folder / "float.onnx", folder / "qdq.onnx", Reader(calibration), per_channel=True, reduce_range=True
    )
    for start in range(0, count, BATCH):
        np.save(folder / f"{start}.npy", vision.pictures(16 + start, BATCH).numpy())


def batches(folder, count):
    return (np.load(folder / f"{start}.npy")[: count - start] for start in range(0, count, BATCH))


def activations(file, given):
    tapped = file.with_suffix(".tapped.onnx")
    qdq_loss_debug.modify_model_output_intermediate_tensors(file, tapped)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # as it does itself
    options.intra_op_num_threads = 1
    return qdq_loss_debug.collect_activations(str(tapped), Reader(given), options)


def debug(source, floats, file, given, weights_file=None):
    """The debugger's figures, in dB: of each quantize step, against the float model, and of weights."""
    matching = qdq_loss_debug.create_activation_matching(activations(file, given), floats)
    errors = qdq_loss_debug.compute_activation_error(matching)
    weights = qdq_loss_debug.compute_weight_error(
        qdq_loss_debug.create_weight_matching(str(source), str(weights_file or file))
    )
    return {
        **{("step", name): each["qdq_err"] for name, each in errors.items()},
        **{("model", name): each["xmodel_err"] for name, each in errors.items() if "xmodel_err" in each},
        **{("weight", name): figure for name, figure in weights.items()},
    }


def measure_cost(tool, folder, count):
    """In a process of its own. The time leaves out the imports and the building of the PyTorch model."""
    source, file = folder / "float.onnx", folder / "qdq.onnx"
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_GIB << 30, MOST_GIB << 30))
    if tool == "debugger":
        start = time.process_time()
        debug(source, activations(source, batches(folder, count)), file, batches(folder, count))
    else:
        import torch

        from benchmarks.subjects import vision
        from nsreport import compare

        torch.set_num_threads(1)
        model, start = vision.float_model(), time.process_time()
        blamed = 0 if tool == "nsreport without blame" else None
        compare(model, file, map(torch.from_numpy, batches(folder, count)), logits=True, blame_batches=blamed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{count} photos, {tool}: {time.process_time() - start:.1f} s of CPU, {peak:,.0f} MiB", flush=True)


def cost(folder):
    for count in COUNTS:
        for tool in ("debugger", "nsreport", "nsreport without blame")[: 3 if count == COUNTS[0] else 2]:
            command = [
                sys.executable,
                "-m",
                "benchmarks.onnx_debugger",
                "--one",
                tool,
                str(folder),
                str(count),
            ]
            if subprocess.run(command).returncode:
                print(f"{count} photos, {tool}: did not finish in {MOST_GIB} GiB", flush=True)


def planted(healthy, node_name, kind):
    """The faulty model, and the names under which the debugger knows that node's tensors."""
    model = onnx.ModelProto.FromString(healthy.SerializeToString())
    nodes, stored = model.graph.node, {tensor.name: tensor for tensor in model.graph.initializer}
    node = next(each for each in nodes if each.name == node_name)
    weight = next(each for each in nodes if node.input[1] in each.output)
    step = next(each for each in nodes if node.output[0] in each.input)
    name, change = {
        "stale weights": (weight.input[0], lambda levels: np.roll(levels, 1, 1)),
        "3-bit weights": (weight.input[0], lambda levels: np.round(levels / 21) * 21),
        "weight scales too large": (weight.input[1], lambda scales: scales * 1.25),
        "range too wide": (step.input[1], lambda scale: scale * 24),
        "range too narrow": (step.input[1], lambda scale: scale / 8),
    }[kind]
    values = onnx.numpy_helper.to_array(stored[name])
    stored[name].CopyFrom(onnx.numpy_helper.from_array(np.asarray(change(values), values.dtype), name))
    return model, {
        node.output[0].removesuffix("_QuantizeLinear_Input"),
        weight.input[0].removesuffix("_quantized"),
    }


def debuggers_answers(before, after):
    """It ranks nothing itself, so it gets each way to read its figures, with the healthy file's at hand."""
    drops = {key: np.nan_to_num(before[key] - figure) for key, figure in after.items()}
    own = [key for key in after if key[0] != "model"]
    return {
        "lowest figure": min(own, key=after.get)[1],
        "largest drop of a step or a weight": max(own, key=drops.get)[1],
        "largest drop against the float model": max(
            (key for key in after if key[0] == "model"), key=drops.get
        )[1],
    }


def faults(folder):
    import torch

    from benchmarks.subjects import vision
    from nsreport import compare
    from nsreport.config.options import Options
    from nsreport.judging.verdict import judge
    from nsreport.report.schema import MeasuredRun

    source, file, faulty = folder / "float.onnx", folder / "qdq.onnx", folder / "faulty.onnx"
    model, healthy, given = vision.float_model(), onnx.load(file), list(batches(folder, FAULT_PHOTOS))
    tensors_given = list(map(torch.from_numpy, given))
    sound, floats = compare(model, file, tensors_given, logits=True), activations(source, given)
    before = debug(source, floats, file, given)
    kinds = (
        "stale weights",
        "3-bit weights",
        "weight scales too large",
        "range too wide",
        "range too narrow",
    )
    # The exporter names each weight after its module, which gives the right answer without any pairing.
    layers = {
        node.name: node.input[1].partition(".weight")[0]
        for node in healthy.graph.node
        if node.op_type in ("Conv", "Gemm")
    }
    chance, hits, counted, harmless = random.Random(0), Counter(), 0, 0
    order = {kind: chance.sample(sorted(layers), len(layers)) for kind in kinds}
    while counted < FAULTS:
        kind = kinds[counted % len(kinds)]
        node = order[kind].pop()
        proto, tensors = planted(healthy, node, kind)
        onnx.save(proto, faulty)
        run = compare(model, faulty, tensors_given, logits=True).runs[0]
        # As `compare(file, faulty, reference=model)` does, with the healthy file measured only once.
        both = MeasuredRun(backend=run.backend, current=run.current, previous=sound.runs[0].current)
        change = judge(sound, [both], Options(logits=True)).runs[0].change
        if change.drop_db < LEAST_DROP_DB:
            harmless += 1
            continue
        # The debugger takes seconds over the weights, so it is given only the node that may have changed.
        kept = [k for k in proto.graph.node if k.input[0].removesuffix("_quantized") in tensors]
        proto.graph.ClearField("node")
        proto.graph.node.extend(kept)
        onnx.save(proto, folder / "weight.onnx")
        answers = debuggers_answers(
            before, before | debug(source, floats, faulty, given, folder / "weight.onnx")
        )
        right = {"nsreport": change.culprits[:1] == [layers[node]]} | {
            way: k in tensors for way, k in answers.items()
        }
        counted += 1
        hits.update({way: int(is_right) for way, is_right in right.items()})
        wrong = [way for way, is_right in right.items() if not is_right]
        print(
            f"{layers[node]}, {kind}: {change.drop_db:.1f} dB, {change.culprits[:1]}; missed by {wrong}",
            flush=True,
        )
    print(f"Named first of {FAULTS}, after passing over {harmless} that cost too little: {dict(hits)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure_cost(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
    else:
        parts = sys.argv[1:] or ["faults", "cost"]
        with tempfile.TemporaryDirectory() as temporary:
            prepare(Path(temporary), max(COUNTS) if "cost" in parts else FAULT_PHOTOS)
            for part in parts:
                {"faults": faults, "cost": cost}[part](Path(temporary))
