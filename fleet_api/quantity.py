"""Kubernetes quantities such as `500m` and `2Gi`.

The kubernetes package has a parser too, but importing it costs the command line and the scheduler a second.
"""

import re
from decimal import Decimal
from functools import lru_cache

_SCALES = {
    **{suffix: Decimal(1024) ** power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,2}$)?)([KMGTPE]i|[numkMGTPE]?)", re.A)


@lru_cache(maxsize=65536)
def parse_quantity(text: str) -> Decimal:
    """Raises ValueError unless `text` is a quantity."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity such as 4, 500m or 2Gi")
    return Decimal(match[1]) * _SCALES[match[2]]
