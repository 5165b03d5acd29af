"""The demo's small classifier, converted to OpenVINO and quantized by NNCF."""

import nsreport
from nsreport.demo.models import float_model, textures

CALIBRATION = textures(256, seed=1)[0].split(16)


def int8_model(keep_float=()):
    """Returns an `openvino.Model`. A `CompiledModel` or the path of an `.xml` file would do as well."""
    import nncf
    import openvino

    shape = [-1, *CALIBRATION[0].shape[1:]]
    converted = openvino.convert_model(float_model(), example_input=CALIBRATION[0], input=shape)
    ignored = nsreport.keep_float_nodes(float_model(), converted, CALIBRATION[0], keep_float)
    samples = nncf.Dataset([batch.numpy() for batch in CALIBRATION])
    return nncf.quantize(
        converted, samples, subset_size=len(CALIBRATION), ignored_scope=nncf.IgnoredScope(names=ignored)
    )
