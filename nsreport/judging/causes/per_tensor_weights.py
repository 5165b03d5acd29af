"""One scale for all of a weight's channels, which starves the small ones."""

import math

from nsreport.judging.causes.suspects import LOST_LEVELS, MOST, Hit, Suspects, weights_part
from nsreport.report.schema import Finding
from nsreport.wording import counted

# Half of the bits that a starved channel has lost must be there to win back.
_GAIN_DB = 10 * math.log10(LOST_LEVELS)


def detect(suspects: Suspects) -> list[Finding]:
    hits = []
    for layer in suspects:
        for weight in layer.weights:
            now_db, better_db = weight.worst_channel_sqnr_db, weight.per_channel_worst_sqnr_db
            if now_db is None or better_db is None or better_db - now_db < _GAIN_DB:
                continue
            if (part := weights_part(layer)) > MOST:
                starved = weight.starved_channels
                evidence = (
                    f"With one scale, the worst channel of `{weight.name}` is at {now_db:.1f} dB; with "
                    f"a scale for each, the worst would be at {better_db:.1f} dB."
                ) + (
                    f" {counted(starved, 'channel')} got under a sixteenth of the levels." if starved else ""
                )
                hits.append(Hit(layer, part, evidence))
    return suspects.finding("per-tensor-weights", hits)
