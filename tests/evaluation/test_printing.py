"""An evaluation prints its estimates with one number of decimals."""

import pytest

from rlprep.evaluation.result import Estimate, Evaluation


@pytest.mark.parametrize(
    ("numbers", "shown"),
    [
        ((0.1559, 0.14285001, 0.16838), "0.1559   0.1429 to 0.1684"),
        ((-3.6, -4.0829, -3), "-3.600   -4.083 to -3.000"),
        ((123456.7, 99000, 150000), "123,457   99,000 to 150,000"),
        ((100.002, 100.001, 100.0031), "100.0020   100.0010 to 100.0031"),
        ((0, 0, 0), "0.000   0.000 to 0.000"),
        ((2e-12, 1e-12, 3e-12), "2.000e-12   1.000e-12 to 3.000e-12"),
        ((float("nan"), 0, float("inf")), "nan   0.000 to inf"),
    ],
)
def test_digits_are_even(numbers, shown):
    text = str(Evaluation(True, [], {"ips": Estimate(*numbers)}, 2989.0, 0, 1, 2989, 2989, []))
    assert f" {shown}\n" in text and " 2,989 of 2,989," in text and text.endswith(" 1.000")
