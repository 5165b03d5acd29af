"""The shape of report.json, the single source of every rendering.

A `Measured...` record holds what running the models gave. The record that extends it adds what judging
makes of that. Strings are plain text in which `backticks` mark names. They are never Markdown or HTML.
"""

from nsreport.report.schema.answers import (
    MOST_DIFFERENCES,
    MOST_EXAMPLES,
    Answer,
    AnswerKind,
    Answers,
    AnswerSums,
    BatchAnswers,
    Example,
    LabelDifference,
    Vectors,
)
from nsreport.report.schema.change import Change, Drop, LayerChange, SettingChange, SharedChange
from nsreport.report.schema.clues import BiasEvidence, Constant, LayerEvidence, WeightEvidence
from nsreport.report.schema.language import MOST_POSITIONS, Generation, Perplexity, Position, Token, TokenSums
from nsreport.report.schema.layers import (
    ErrorSources,
    Granularity,
    GridEvidence,
    Histogram,
    Layer,
    LayerInput,
    MeasuredInput,
    MeasuredLayer,
    Quantization,
    Sampled,
    Settings,
    Source,
    Unmatched,
    Weight,
)
from nsreport.report.schema.measurement import (
    BatchDependence,
    BatchWeight,
    Blame,
    Cause,
    Coverage,
    Finding,
    Fingerprint,
    Flow,
    Measured,
    MeasuredBlame,
    MeasuredTwin,
    Measurement,
    Optimiser,
    ReferenceOp,
    Sampling,
    Twin,
)
from nsreport.report.schema.outputs import (
    AxisSums,
    BatchSums,
    LeftOut,
    LeftOutKind,
    Mask,
    MeasuredOutput,
    Output,
    OutputSums,
    Part,
    Reading,
    Role,
    Sample,
    SkippedOutput,
    Variation,
)
from nsreport.report.schema.reasons import (
    EXIT_CODES,
    WORST_FIRST,
    EarlierRole,
    Figure,
    Reason,
    ReasonCode,
    Verdict,
)
from nsreport.report.schema.recipes import Latency, MeasuredRecipe, Recipe
from nsreport.report.schema.records import Interval, Record, Sums
from nsreport.report.schema.report import (
    FORMAT,
    Base,
    Earlier,
    Inputs,
    Machine,
    MeasuredEarlier,
    MeasuredRun,
    Repair,
    Report,
    Run,
)
from nsreport.report.schema.scores import MOST_FLIPS, Accuracy, Flip, MeanSums, MeasuredAccuracy, Score
