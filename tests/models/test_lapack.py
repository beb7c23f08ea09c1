from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from zamrobust._util import lapack
from zamrobust.models.algebra.qr import triangle


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_users_threads_come_back_after_overlapping_and_failed_calls():
    data = np.random.default_rng(0).normal(size=(3000, 30))
    with threadpool_limits(2, user_api="blas"):
        before = threads()
        assert lapack._serial(lambda _: threads())(data) == {1}
        with ThreadPoolExecutor(4) as pool:
            for factor in pool.map(triangle, [data] * 40):
                np.testing.assert_allclose(factor.T @ factor, data.T @ data, atol=1e-8)
        with pytest.raises(np.linalg.LinAlgError):
            lapack.solve_triangular(np.zeros((60, 60)), np.ones(60))
        assert threads() == before
