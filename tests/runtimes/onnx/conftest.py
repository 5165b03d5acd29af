from functools import cache

import pytest


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """`made("vision", "static")` gives the model, its batches and that file, each of which is made once."""
    from tests.runtimes.onnx import onnx_files as files

    folder = tmp_path_factory.mktemp("onnx")
    subjects = {
        "vision": (files.Vision, files.IMAGES),
        "text": (files.Text, files.TOKENS),
        "mlp": (files.mlp, files.ROWS),
    }

    @cache
    def make(name, flow=None):
        path = folder / f"{name}.{flow}.onnx"
        if flow:
            model, batches, source = make(name)
            return model, batches, getattr(files, flow)(source, path, batches)
        model, batches = files.built(subjects[name][0]), subjects[name][1]
        # Opset 14 spells a layer norm and a GELU out.
        return model, batches, files.export(model, batches[0], path, opset_version=14)

    return make
