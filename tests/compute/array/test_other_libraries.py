"""SciPy, scikit-learn and einops take our arrays, and give ours back with NumPy's values."""

import os
import subprocess
import sys

import numpy as np
import pytest

import anygfx

HOST = np.random.default_rng(0).standard_normal((12, 4))


def check(gpu, *calls):
    for place, call in enumerate(calls):
        ours, theirs = call(anygfx.asarray(HOST, gpu)), call(HOST)
        assert isinstance(ours, anygfx.Array if np.ndim(theirs) else anygfx.Array | float), f"call {place}"
        np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-12, err_msg=f"call {place}", strict=True)


def use_scipy(gpu):
    from scipy import fft, integrate, special, stats
    from scipy.cluster import vq

    check(
        gpu,
        lambda x: special.softmax(x, axis=1),
        lambda x: special.logsumexp(x, axis=0),
        lambda x: stats.zscore(x, ddof=1),
        lambda x: stats.skew(x),
        lambda x: stats.gmean(abs(x)),
        lambda x: stats.rankdata(x, axis=0),
        lambda x: stats.ttest_1samp(x, 0.5).pvalue,
        lambda x: integrate.trapezoid(x),
        lambda x: vq.whiten(x),
        lambda x: fft.irfft(fft.rfft(x) * 2),
    )


def use_sklearn(gpu):
    import sklearn
    from sklearn import metrics, preprocessing

    sklearn.set_config(array_api_dispatch=True)
    check(
        gpu,
        lambda x: preprocessing.StandardScaler().fit_transform(x),
        lambda x: preprocessing.MinMaxScaler().fit_transform(x),
        lambda x: preprocessing.normalize(x),
        lambda x: preprocessing.LabelEncoder().fit_transform(x[:, 0] // 1),
        lambda x: metrics.r2_score(x, x[::-1], multioutput="raw_values"),
        lambda x: metrics.accuracy_score(x[:, 0] > 0, x[:, 1] > 0),
        lambda x: metrics.pairwise.rbf_kernel(x),
        lambda x: metrics.pairwise.cosine_similarity(x, x[:3]),
    )


@pytest.mark.slow
@pytest.mark.parametrize("library", ["scipy", "sklearn"])
def test_libraries_that_dispatch_on_request(gpu, library):
    """SciPy reads its variable as it is imported, so this takes a new process."""
    pytest.importorskip(library)
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "ANYGFX_DEVICE": str(gpu)}
    done = subprocess.run(
        [sys.executable, __file__, library], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_einops(gpu):
    einops = pytest.importorskip("einops.array_api")
    check(
        gpu,
        lambda x: einops.rearrange(x, "(a b) c -> b (c a)", a=3),
        lambda x: einops.reduce(x, "(a b) c -> c a", "max", a=3),
        lambda x: einops.repeat(x, "a b -> a (n b)", n=2),
        lambda x: einops.pack([x, x[:, 0]], "a *")[0],
    )


if __name__ == "__main__":
    {"scipy": use_scipy, "sklearn": use_sklearn}[sys.argv[1]](anygfx.device())
