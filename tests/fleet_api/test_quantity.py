from decimal import Decimal

import pytest

from fleet_api.quantity import parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [("500m", "0.5"), (".5", "0.5"), ("2Gi", 2**31), ("2G", 2 * 10**9), ("1e3", 1000), ("1E", 10**18), ("-1k", -1000)],
)
def test_a_quantity_has_its_kubernetes_value(text, value):
    assert parse_quantity(text) == Decimal(value)


@pytest.mark.parametrize("text", ["", "Gi", "2GB", "2 Gi", "2K", "1e3Gi", "NaN", "1e999999", "1\n"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)
