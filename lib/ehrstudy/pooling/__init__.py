"""Random-effects meta-analysis of one model's validations at several sites.

`sites` reads and checks the reports, `meta_analysis` has the statistics, and `scores` applies them
to every score. `presentation` makes the sentences and tables, and `forest` the plots.
"""

from ehrstudy.pooling.pooled import PooledEvaluation, pool

__all__ = ["PooledEvaluation", "pool"]
