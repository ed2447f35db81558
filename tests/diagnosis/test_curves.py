import numpy as np
import pytest

from metricsunits.diagnosis.training.curves import median


@pytest.mark.parametrize("count", [1, 2, 3, 10, 4095, 4096, 4097])
def test_the_median_is_that_of_numpy(count):
    values = np.random.default_rng(count).normal(size=count)
    assert median(values) == np.median(values)
