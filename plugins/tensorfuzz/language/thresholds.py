"""The numbers that decide a language model's verdict, each with its reason."""

# An error is a position's root-mean-square difference in the logits, over their spread.
# Sound twins are near 5e-6, and the mildest known defect, a norm's epsilon, is at 7e-4.
DEFECT = 1e-4
# A rotary angle is a float32, so it is rounded more the later its position. The tolerance grows
# by its own size with every so many positions.
POSITIONS_FOR_A_TOLERANCE = 1024
# A fault in a cache or a mask feeds attention wrong values, and is never subtle.
CACHE = 1e-3
# An error must be this many times what the unknown last bits can do to the logits.
MARGIN = 5
# Above this error no such noise is asked about, since none comes near it.
BEYOND_DOUBT = 0.1
# With more noise than this in the twin, real defects would hide in it.
MOST_NOISE = 0.02
# If more than this share of the rounded rows is no rounding of the source's, the quantiser has
# changed the weights on purpose, as GPTQ and AWQ do, or the source is another model.
MOST_UNRECOVERED = 0.5

# In nats, on average over the seeds' positions. Q4_K_M of a small model is at 0.08, and is widely
# shipped. Q4_0 of the same model is at 0.4, and changes every third token.
DEFAULT_MAX_KL = 0.2
WORSE_THAN_BASELINE = 1.25
# A position at which the model is this far from the source is ruined, if something overflowed.
RUINED_KL = 1.0

# The seeds are surveyed up to this many tokens times weights: 2,000 tokens for 135 million.
WORK_FOR_THE_SURVEY = 2.7e11
FEWEST_TOKENS_TO_SURVEY, MOST_TOKENS_TO_SURVEY = 512, 8192
