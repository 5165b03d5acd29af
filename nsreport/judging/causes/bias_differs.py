"""A bias that was lost, or is another one."""

from collections import defaultdict

from nsreport.graph.kinds import RECURRENT
from nsreport.judging.causes.suspects import MOST, Hit, Suspects, part_of_sampled_error
from nsreport.report.schema import Finding

# A recurrent layer's gates hide what its bias adds, so there only a gross difference counts.
_ANOTHER_DB = 6
# A bias that was itself rounded to 8 bits stays above this.
_ROUNDED_DB = 30


def detect(suspects: Suspects) -> list[Finding]:
    hits: defaultdict[str, list[Hit]] = defaultdict(list)
    for layer in suspects:
        if not (layer.evidence and (bias := layer.evidence.bias)) or bias.sqnr_db > _ROUNDED_DB:
            continue
        if bias.is_lost:
            evidence = f"`{layer.name}` has a bias in the reference, and none or zeros in the candidate"
        elif bias.sqnr_db < -100:
            evidence = f"`{layer.name}` has a bias in the candidate, and none or zeros in the reference"
        else:
            evidence = f"The bias of `{layer.name}` is at {bias.sqnr_db:.1f} dB from the reference's"
        if layer.kind in RECURRENT:
            part = float(bias.sqnr_db < _ANOTHER_DB)
        else:
            part = part_of_sampled_error(layer, layer.sampled.bias_error if layer.sampled else 0)
            evidence += f", which makes {part:.0%} of its error"
        if part > MOST:
            has_norm = layer.evidence.is_folded or layer.kind == "batch_norm"
            hits["folded" if has_norm else ""].append(Hit(layer, part, f"{evidence}."))
    return suspects.findings("bias-differs", hits)
