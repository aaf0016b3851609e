"""Every share of the privacy budget, in one table.

A share is of the budget's Gaussian precision, in which noisy statistics add up. A fit takes the
shares that it needs, in about this order, and DP-SGD gets what is left. A tuple is a series of
looks, each taken only if the one before left a doubt. A `Range` is a share that grows as the cohort
shrinks. All were chosen on public data.
"""

from typing import NamedTuple


class Range(NamedTuple):
    """The least and the most that one statistic may take."""

    least: float
    most: float

    def clip(self, share: float) -> float:
        """The nearest share within the range."""
        return min(max(share, self.least), self.most)


# Any fit or evaluation
COHORT_SIZE = 0.005
OUTCOME_LOOKS = (0.005, 0.03, 0.15)  # for the statuses, and again for those who reach the horizon
LENGTH_OF_FOLLOW_UP = 0.01
COMMON_WORDS = Range(0.01, 0.2)  # the names of statuses, of classes, or of the columns' units

# Reading a table
NUMBER_OF_EVENTS = 0.005  # this and the next only if no horizon is given
HORIZON_ROUND = Range(0.005, 0.03)
KINDS_OF_COLUMNS = 0.03
SCALES_OF_NUMBERS = 0.09  # also of the labs outside the catalogue
NAMES_OF_LEVELS = 0.02
UNNAMED_LEVELS = 0.08
DIAGNOSIS_CHAPTERS = 0.02  # this and the next only in a table large enough to show them
NUMBERED_CATEGORIES = 0.05
DISTINCT_VALUES = 0.005
JOINED_ROWS = 0.005
LEAK_LOOKS = (0.015, 0.06)
EVENTS_OF_A_LONG_TABLE = 0.005

# Reading records
CHOICE_OF_TASK = 0.02
END_OF_RECORDS = 0.01  # twice
RECORDS_LOOKS = (0.0075, 0.04)
NAMES_OF_LOCAL_INPUTS = 0.06
FREQUENCY_OF_LOCAL_LABS = 0.01

# Any model
POPULATION = 0.02
ROWS_OF_A_PATIENT = 0.005
CLIP_OF_REPEATED_ROWS = 0.04
RECALIBRATION_OF_REPEATED_ROWS = 0.25  # instead of the model's own share for recalibration

# A classifier
CENSORING = 0.01
CLASSIFIER_CENTRE = 0.04
FREQUENCY_OF_CLASSES = 0.005
LENGTH_OF_FEATURES = 0.01
CLASSIFIER_RECALIBRATION = Range(0.06, 0.15)  # only a table's takes more than the least

# The survival model
CLOCK = 0.04
SURVIVAL_CENTRE = 0.03
SURVIVAL_RECALIBRATION = 0.1
LATER_VISITS = 0.1

# An update
SIZE_OF_A_SMALL_SITE = 0.05  # only if the first count cannot show that there are enough patients
# These are shares of what its checks have left.
UPDATE_ROUNDS = (0.07, 0.08, 0.2)  # of recalibration: one before the coefficients, and two after
UPDATE_CENTRE = 0.05
UPDATE_COEFFICIENTS = 0.6

# An evaluation, whose table of counts gets what is left
EVALUATION_SEVERAL_ROWS = 0.01
EVALUATION_ROWS = 0.1  # this and the next only if many patients have several rows
EVALUATION_EVENTS_BY_ROWS = 0.02
EVALUATION_OUTCOMES = 0.015
EVALUATION_RISKS = 0.05
EVALUATION_TIMES = 0.03
EVALUATION_TIED_TIMES = 0.03
EVALUATION_TIED_EVENTS = 0.01
EVALUATION_GROUPS = 0.04

# A synthetic table. The encoder reads it first, at this multiple of the shares above.
SYNTHETIC_READING = 0.6
SYNTHETIC_NUMBER_FORMATS = 0.01
SYNTHETIC_SPELLINGS = 0.02
SYNTHETIC_RARER_LEVELS = Range(0.03, 0.15)  # the least, unless some known levels have no name
SYNTHETIC_TIMES = 0.025  # twice if there is an entry
# These are shares of what is left by then, and the private model of the outcome gets the rest.
SYNTHETIC_HISTOGRAMS = 0.25
SYNTHETIC_LIFE_TABLE = 0.2
SYNTHETIC_LABELS = 0.02  # instead of the life table
SYNTHETIC_PAIRS = 0.18
SYNTHETIC_OUTCOME_PAIRS = 0.19
