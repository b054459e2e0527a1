# %%
import numpy as np
import scipy.interpolate, scipy.optimize, scipy.sparse.linalg
from scipy import stats
np.random.seed(2)
t = np.linspace(0, 4, 60)
noise = stats.norm(0, 0.05)
def decay(t, a, k):
    return a * np.exp(-k * t)
observed = decay(t, 2, 1.3) + noise.rvs(60)

# %%
best, covariance = scipy.optimize.curve_fit(decay, t, observed)
spline = scipy.interpolate.CubicSpline(t, observed)
result = scipy.optimize.minimize(lambda p: ((decay(t, *p) - observed) ** 2).sum(), [1, 1])
density = stats.gaussian_kde(observed)
test = stats.ttest_1samp(observed, 0.3)

# %%
laplacian = scipy.sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(60, 60)).tocsc()
print(best, result.x, spline(1.234), density(0.5), test.confidence_interval(), noise.rvs(2))

# %%
scipy.sparse.linalg.spsolve(laplacian, observed)[:4]
