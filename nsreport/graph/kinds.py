"""The op table: reduces each function to the kinds of work that it does."""

import re
from collections.abc import Callable
from typing import Any

# A kind, and the functions that do it. A function that is not here is its own kind.
_FUNCTIONS = {
    "conv": "conv1d conv2d conv3d convolution conv_transpose1d conv_transpose2d conv_transpose3d",
    "linear": "linear addmm",
    "grouped_linear": "grouped_mm grouped_mm_fallback",
    "matmul": "matmul mm bmm int_mm",
    "embedding": "embedding embedding_byte embedding_4bit",
    "embedding_bag": "embedding_bag embedding_bag_byte embedding_bag_4bit",
    "rnn": "rnn_tanh rnn_relu",
    "rnn_cell": "rnn_tanh_cell rnn_relu_cell",
    "attention": "scaled_dot_product_attention multi_head_attention_forward",
    "batch_norm": "batch_norm1d batch_norm2d batch_norm3d native_batch_norm "
    "native_batch_norm_legit_no_training",
    "layer_norm": "native_layer_norm",
    "max_pool": "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
    "max_pool3d_with_indices adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
    "avg_pool": "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d "
    "adaptive_avg_pool3d",
    "interpolate": "upsample upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d "
    "upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d",
    "pad": "constant_pad_nd",
    "add": "radd iadd add_scalar",
    "sub": "rsub isub subtract",
    "mul": "rmul imul multiply mul_scalar",
    "div": "truediv itruediv rdiv rtruediv divide true_divide",
    "pow": "rpow ipow",
    "clamp": "clip clamp_min clamp_max",
    "softmax": "safe_softmax",
    "cat": "concat concatenate",
    "dropout": "dropout1d dropout2d dropout3d feature_dropout alpha_dropout",
    "identity": "alias clone contiguous cpu detach data to to_copy type type_as float double half bfloat16 "
    "lift_fresh_copy requires_grad",
    "reshape": "view view_as reshape_as unsafe_view unflatten squeeze unsqueeze",
    "permute": "transpose t T mT swapaxes movedim",
    "select": "getitem slice narrow split split_with_sizes chunk unbind expand expand_as repeat "
    "repeat_interleave index index_select gather roll flip",
    "scatter": "setitem index_put index_add index_copy scatter_add scatter_reduce copy",
    "quantize": "quantize_per_tensor quantize_per_channel quantize_per_tensor_dynamic quantize_per_token "
    "quantize_per_channel_group quantize_affine fake_quantize_per_tensor_affine "
    "fake_quantize_per_channel_affine fused_moving_avg_obs_fake_quant",
    "dequantize": "dequantize_per_tensor dequantize_per_channel dequantize_per_token "
    "dequantize_per_channel_group dequantize_affine",
    "qparams": "choose_qparams choose_qparams_symmetric choose_qparams_affine choose_qparams_per_token "
    "choose_qparams_per_token_asymmetric",
    "blank": "zeros ones empty zeros_like ones_like empty_like full_like new_zeros new_ones new_empty "
    "new_full new_tensor",
}
_KIND_OF = {name: kind for kind, names in _FUNCTIONS.items() for name in names.split()}
_QUANTIZED_AFFIXES = re.compile(r"^quantized_|_dynamic(_fp16)?$")
_FUSED_TAILS = ("leaky_relu", "relu", "tanh", "add")


def _kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


RECURRENT = _kinds("lstm gru rnn lstm_cell gru_cell rnn_cell")
MATRIX = _kinds("conv linear grouped_linear") | RECURRENT
WEIGHTED = MATRIX | _kinds("embedding embedding_bag")
NORMS = _kinds("batch_norm layer_norm group_norm instance_norm rms_norm prelu")
RESHAPES = _kinds("flatten reshape permute")
TRANSPARENT = _kinds("identity quantize dequantize")
# Glue moves or re-encodes values and computes none.
GLUE = TRANSPARENT | RESHAPES | _kinds("select qparams")
AFFINE = _kinds("add sub mul div")
ELEMENTWISE = AFFINE | _kinds(
    "relu relu6 hardtanh leaky_relu prelu elu selu celu gelu silu mish hardswish hardsigmoid sigmoid tanh "
    "softplus clamp abs neg exp log sqrt batch_norm dropout"
)
SCALE_KEEPING = RESHAPES | _kinds(
    "max_pool avg_pool mean cat stack relu relu6 hardtanh clamp interpolate pad pixel_shuffle "
    "pixel_unshuffle channel_shuffle"
)
JOINS = _kinds("cat stack")
FIXED_RANGE = _kinds("sigmoid hardsigmoid tanh softmax")
ROUTING = _kinds("topk argmax argmin max min sort argsort")
MASKING = _kinds("add sub mul div masked_fill where scatter clamp max maximum baddbmm log_softmax")
MASK_READERS = _kinds("softmax log_softmax attention exp sigmoid logsumexp max amax topk")

# Calls that read a tensor's description, not its values.
METADATA = _kinds(
    "shape size dim ndim dtype device numel stride layout is_quantized is_nested is_cuda is_sparse len "
    "is_floating_point is_contiguous q_scale q_zero_point qscheme assert assert_tensor_metadata sym_size "
    "grad_fn set_grad_enabled"
)


def function_name(function: Callable[..., Any]) -> str:
    """`conv2d` for a torch function or method, `quantized.conv2d` for a registered op."""
    qualified = getattr(getattr(function, "overloadpacket", function), "_qualified_op_name", None)
    if qualified:
        return str(qualified).replace("::", ".")
    name = str(getattr(function, "__name__", type(function).__name__))
    return str(function.__self__.__name__) if name == "__get__" else name  # type: ignore[attr-defined]


def kinds_of(name: str) -> tuple[str, ...]:
    """The base kind, then those fused after it: `quantized.conv2d_add_relu` is conv, add, relu."""
    bare = name.rpartition(".")[2].strip("_")
    if bare in _KIND_OF:
        return (_KIND_OF[bare],)
    bare = _QUANTIZED_AFFIXES.sub("", bare)
    if name.startswith("quantized.") and bare not in _FUSED_TAILS:
        for tail in _FUSED_TAILS:
            if bare.endswith(f"_{tail}"):
                return (*kinds_of("quantized." + bare.removesuffix(f"_{tail}")), tail)
    return (_KIND_OF.get(bare, bare),)
