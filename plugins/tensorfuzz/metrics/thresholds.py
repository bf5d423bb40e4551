"""Every threshold by which two results are compared, each with its reason.

Unless a reason says otherwise, an error is a share of the output's usual size on the seeds.
"""

# Agreement as close as rounding

RTOLS = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 8e-2}
"""How far two sound kernels may differ. Long sums in float32 lose up to a thousand of its last
places. The low-precision floats get ten, since their kernels add up in float32."""
LAST_PLACES = 4
"""A value that is off by so many last places of its format has been rounded only a few times."""
SMALL_BY_CHANCE = 1000
"""On a single seed, an element may be this much smaller than it usually is."""
ROUNDINGS_IN_A_GRADIENT = 64
"""A gradient that is truly 0 comes out as up to so many last places."""
SUM_OF_PROBABILITIES = 0.05
"""Probabilities in float16 or int8 may miss a sum of 1 by this much."""
INEXACT_PROBABILITY = 0.2
"""`disagreement` lets a rounded copy's probability be this far off, as int8 takes it near a tie."""
INEXACT_LOGIT = 0.1
"""The same for a logit, as a share of the logits' spread."""

# An output's usual size

SHORT_OUTPUT = 16
"""So few values may be quantities of different kinds. More are an embedding or an image."""
MASK = 1e30
"""A value beyond this stands for a mask, and says nothing of an output's size."""
LEAST_TOP_OF_SHARES = 0.2
"""An output within [0, 1] that reaches this holds shares or pixels, whose size is that range."""
FEW_SEEDS = 4
"""With fewer seeds, neither a spread nor an outlier can be told."""
LEAST_VARIATION = 0.25
"""An element that hardly varies is measured against this share of its size, or rounding would
seem to ruin it."""
LONE_ELEMENT = 10
"""One element must be so many times further off than the whole output to count as much."""
OUTGROWN = 2
"""Rounding grows with a row that is more than so many times as large as the seeds."""
SMALL_ELEMENT = 3
"""In a long output, rounding follows the common size. No element counts as smaller by more."""

# Batch dependence

LEAST_SHIFT = 1e-6
"""Even a float64 model may hand a batch to a float32 kernel."""
LARGE_SHIFT = 0.01
"""Of the output's largest value. Another batch size or padding selects other kernels, and a search
finds the rows that magnify their rounding."""
LARGE_SHIFT_IF_QUANTISED = 0.1
"""There, a last bit can move a value by a whole level."""
SHIFT_BY_DESIGN = {"quantisation scales": 0.4, "batch statistics": 10.0}
"""What sharing these across a batch does to sound models' seeds, with a margin."""
LEAK = 1e-3
"""Of the output's largest value: what positions that should not count may change. A transform over
all positions, such as an FFT, spreads their rounding, and a search finds rows that magnify it."""
SHIFT_OF_ZEROS = 1e-5
"""An output that is truly 0 has no size of its own, and holds only rounding."""
DRAWS = (2, 3, 24)
"""A random model's mean is tested in rounds of so many draws. The first picks an element, the
second drops most of those picked by luck at little cost, and the last decides."""
STANDARD_ERRORS = (2, 8)
"""How far the mean must move in the last two rounds. Luck passes both about once in 1e11 tries."""

# Defects

DEFECT = 1e-3
"""Of an element's usual size. Two float32 runtimes differ by a hundredth of this."""
AGREEMENT = 0.1
"""Of the tolerance. A black box that is this near on most seeds rounds no more than float32."""
TINY_PROBABILITY = 1e-12
"""Confident answers agree however they are rounded, so the other classes' shares are compared too,
down to this."""
SHOWS_IN_THE_MODEL = 0.5
"""A twin's error is a defect only as far as the model's own is at least this share of it."""
MARGIN = 3
"""An error must be so many times what a harmless change does. Two sound kernels round a few values
to other levels, which sets off about as much noise again."""
MARGIN_FOR_SAMPLES = 6
"""The same, where the change is a random sample of an unknown one. A search seeks out the rows
that magnify the true change, and has no such hold on the sample."""
BEYOND_DOUBT = 30
"""An error so many times what is allowed gets no further chances to be explained."""
INPUT_NOISE = 5e-7
"""Of an input's range: a few last places of float32, which decide the side of a threshold."""
MOST_INPUT_NOISE = 1e-3
"""Of the input itself, so that a tiny value keeps its size."""
SUM_NOISE = 2e-7
"""What adding a product up in another order does to its result, in float32."""
FEWEST_PERTURBATIONS, MOST_PERTURBATIONS = 3, 12
"""Three show smooth noise. A jump shows in about every other one, so twelve rarely miss it."""
PERTURBED_BYTES = 2**29
"""Perturbed weights are kept, so a large model gets only the fewest."""
LABELS_APART = 0.25
"""Unknown rounding of weights changes labels near a tie, but not on this share of the seeds."""
MARGIN_ON_SEEDS = 4
"""No search picked the seeds, so their median error needs less of a margin over a sample's."""
MOST_WEIGHT_NOISE = 1
"""If a defect would have to be as large as the output to show, the twin is no check."""
RELIES_ON_ROUNDING = 0.05
"""A twin that is this far off, and twice as far as the model, has lost something that the model
needs, such as a clip that its ranges did."""
ROUNDED_CONSTANTS = 1e-5
"""A twin that is further off on the seeds has rounded constants which no hook shows."""

# How large an error must be to matter

LARGE_ERROR = 0.1
"""Several times what sound int8 does to most networks."""
LARGE_OVERFLOW_ERROR = 0.02
"""Twenty times what float16's rounding does."""
OVERFLOWS_SHARE = 0.25
"""The format's range must do this share of a row's error, or this much outright, to be blamed."""
TOO_MUCH_ROUNDING = 0.35
"""Published int8 encoders that work well are up to 21% off for each token."""
FOUR_BIT_LEEWAY = 10 / 7
"""With ONNX Runtime's default 4-bit blocks, all-MiniLM-L6-v2 is 30% off on the median sentence and
46% on the worst. So values fail at 50%, not 35%. Class scores have leeway enough."""
FOUR_BIT_LEVELS = 16
"""No weight of a 4-bit tensor is so many levels from 0, and the largest of a wider one is."""
TOO_MUCH_FOR_A_BLACK_BOX = 0.2
"""Less, since a defect may be in it."""
SCORES_LEEWAY = 2
"""Rounding may move an unsure answer's scores a long way, and overturn nothing."""
CONFIDENT = 0.9
"""A label that the source is this sure of is not near a tie."""
CERTAIN = 0.99
"""To lose a label that the source is this sure of is never mild."""
OUTLIER_SHARE = 0.05
"""Any calibration leaves a few real inputs outside its ranges."""
MILD_CLIPPING = 0.25
"""An error up to this leaves a result that can still be used, also if the runtime causes it."""
MILD_ROUNDING = 0.5
"""Past this, more of a result is error than not."""
GROSS_FACTOR = 100
"""Rounding is not so many times worse on one input than on the median seed."""
LEAST_GROSS, SURELY_GROSS = MILD_ROUNDING, 10
"""By clipping, a search can take a sound int8 model three times its output's size off."""
WORSE_THAN_BASELINE = 1.25
"""Calibrating again on like data moves the mean error by less."""
NEGLIGIBLE = 1e-4
"""A baseline with next to no error must not fail a model that rounds as float32 does."""
SUGGESTED_HEADROOM = 2
"""A budget is suggested at so many times the worst error seen, as the next search may find more."""

# Detections

FALLS_IF_SORTED = 10
"""Values that fall so many times, and never rise, are sorted. Chance does it once in 1,000."""
HIGHEST_THRESHOLD = 0.5
"""Few detectors ask for a higher score, so to lose a surer detection is always an error."""
SAME_DETECTION = 0.01
"""Two boxes that are this near are one object, however low their scores."""
TIED_SCORES = 1e-6
"""Of the scores' range: a few last places of float32."""
NUDGES = 6
"""A nudge leaves a tie within rounding about one time in ten, so a million rows leave one."""
NUDGE = 1e-4
"""Of an input's range. It moves a score a hundred times as far as float32's rounding does."""
NUDGE_IF_ROUNDED = 0.01
"""The same for a model that rounds: twenty of float16's last places, or two of int8's levels."""

# Quantisers and runtimes

FAR_TOO_WIDE = 6
"""A range so many times as wide as its values has given away over two of its eight bits."""
LEAST_MASK = 9000
"""The mildest mask in use is -10,000, and a score is added to it."""
BESIDE_A_MASK = 0.01
"""Scores are smaller than this share of a mask, so they have at most two of its range's levels."""
UNCOVERED_SHARE = 0.05
"""Of the stated range, at each end. Calibration data seldom reaches the very ends."""
LARGE_UNCOVERED_ERROR = 0.02
"""Below this the model ignores that part of the range, as one that clips its input does."""
RUNTIME_ON_SEEDS = 0.02
"""Sound integer kernels are a level apart here and there, which stays under this."""
RUNTIME_IF_ONLY_WEIGHTS = 0.05
"""Kernels for quantised weights may round their other argument too, which no graph says."""
CHIEF_SHARE = 0.5
"""A cause that does this share of a row's error is the one to name."""
MINOR_SHARE = 0.1
"""And one that does less than this is not."""

# Recovering weights

HALF_A_LEVEL = 0.502
"""Rounding moves a weight by half the distance between levels, give or take float32's own."""
FEWEST_TO_SCALE = 8
"""A channel with fewer weights fits some multiple of another by chance."""
FLOAT16_CLAMPS = (2e-7, 1e4)
"""Converters to float16 move constants beyond these to them."""
FEW_CONSTANTS = 64
"""A tensor up to this size holds constants of the code, and not trained weights."""
CONSTANT_LOST = 0.5
"""A constant that moves by this share was outside its format's range."""
ROUND_NUMBER_BITS = 4
"""A constant with so few significant bits, such as 2 or 0.75, was never rounded."""
EPSILONS = (1e-5, 1e-3, 1e-4, 1e-6, 2e-5)
"""Those that batch norms usually have, the commonest first."""

# Activations that are folded into ranges

RELU6 = 6.0
"""The usual cap."""
PROVOCATIONS = (8, -8)
"""A seed is multiplied by these, to reach the bounds that no seed does."""
ROUND_BOUND = 0.5
"""A clip's bounds are multiples of this, and a calibrated range's hardly ever are."""
CAP_SLACK = 1.01
"""A range that was calibrated under a cap passes it by up to a level."""
NEGATIVE = 1e-3
"""Of a tensor's largest value. What is less far below 0 may be rounding."""
SAME_CLIPPED = 0.05
"""Two clipped tensors are the same if they are this near, since some weights may be in doubt."""
ON_THE_BOUND = 0.75
"""Of the values that a clip would cut. Weights in doubt may put a few on the wrong side of it."""
HELPS = 0.9
"""A guessed clip is kept if it leaves under this share of the error."""

# Blame

SAME_TENSOR = 1e-4
"""Float32's rounding stays under this through the few steps between two tensors that match."""
LOOSEST_MATCH = 0.3
"""Unrelated layers differ by 70% or more, and so does one from its own ReLU."""
RELATED = 0.7
"""A tensor that is nearer than this may be what a faulty step was meant to give."""
LEAST_STEP_ERROR = 1e-6
"""A step that is nearer to the source than this only rounds."""
GONE = 0.03
"""An error is gone if an experiment leaves this share of it."""
MOSTLY_GONE = 0.3
"""The same, where other errors may be in it too."""
DIGITS_KEPT = 1e-5
"""A step that is this near to float64's result has lost no digits worth naming."""
MOST_NAMED = 6
"""A longer list of nodes is no answer, so their layer is named instead."""
MOST_IN_A_LAYER = 40
"""And more nodes than this are no layer."""
APPROXIMATION = 0.05
"""A defect this small may be a deliberate approximation, so its advice says how to accept one."""
GUILTY_SHARE = 1 / 3
"""A suspect is named if it causes this share of the error. For a quantiser, of the worst one's."""
PART_OF_THE_ERROR = 0.2
"""It must also do this share of what all of them do, or the error is too spread out to name any."""

# Repairs

HEADROOM = 4
"""A step must be harmless even in a format whose range is so many times shorter at each end."""
LARGE_HEADROOM_ERROR = LARGE_OVERFLOW_ERROR / 2
"""Less than fails a model, so that a repaired one is not left on the edge."""
AMPLE_HEADROOM = 2
"""A repair sees only some inputs, so the budget must hold with errors so many times as large."""
HEADROOM_BY_DEFAULT = TOO_MUCH_ROUNDING / LARGE_ERROR
"""The default budget fails only what is ruined. A repair aims at what sound int8 does."""
SCANT_HEADROOMS = (1.25, 1)
"""For when no more is in reach, and for widening weights to a budget that holds only the seeds."""
NEAR_THE_LEAST = 0.02
"""A value within this share of a format's least number is a mask with a score added."""

# Effort. These bound the time that experiments take.

SEEDS_TO_SURVEY = 128
"""Enough to tell one seed in twenty from one in ten."""
SEEDS_TO_SAMPLE = 16
"""Enough for a median. As many of the worst seeds join each survey."""
SEEDS_FOR_TRIALS = 4
"""For experiments that are repeated for each step of a model."""
MOST_TRIALS = 40
"""Walks for one question, such as where a faulty stretch of the model ends."""
MOST_OPTIONS = 2
"""Of each kind, for one step or weight. The right one is nearly always the first."""
MOST_FAULTS = 64
"""A fault may repeat in each block of a deep model."""
MOST_SUSPECTS = 12
"""Those that are tried alone, the likeliest first."""
MOST_RANKED = 64
"""Places where a model rounds, or groups of them, that are tried for a ranking."""
MOST_CULPRITS = 3
"""Quantisers to name in one finding."""
LARGEST_RECORD = 2**21
"""Elements. A larger inner tensor is not kept, since a walk would hold hundreds of them."""
MOST_LAYER_BYTES = 2**26
"""A row whose layers would take this much more than its seed's gets no chart of their errors."""
SAMPLED_ELEMENTS = 512
"""Enough to rank tensors by their likeness."""
SAMPLED_CHANNELS = 4
"""Enough to rule out most wrong weights."""
MOST_PIECES = 16
"""Of one matrix: twice the gates of an LSTM that runs both ways."""
MOST_AXES = 4
"""A tensor with more has too many orders of axes to try."""
