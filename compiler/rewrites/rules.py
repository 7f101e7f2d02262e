"""The rewrites, by the names that schedules use."""

from functools import partial

from compiler.rewrites.phases import split_into_phases
from compiler.rewrites.rewrite import Rewrite
from compiler.rewrites.transforms import FOUR_BY_THREE, TWO_BY_THREE
from compiler.rewrites.unsigned import unsigned_weights
from compiler.rewrites.winograd import winograd

REWRITES = {
    rewrite.name: rewrite
    for rewrite in (
        Rewrite("winograd2", exact=False, replace_sum=partial(winograd, TWO_BY_THREE)),
        Rewrite("winograd4", exact=False, replace_sum=partial(winograd, FOUR_BY_THREE)),
        # It multiplies by zeros that the definition skips, and 0 × inf is NaN.
        Rewrite("phases", exact=False, replace_sum=split_into_phases),
        Rewrite("unsigned", exact=True, replace_sum=unsigned_weights),
    )
}
