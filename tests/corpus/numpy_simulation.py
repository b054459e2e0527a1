# %%
import numpy as np
from numpy.random import rand
np.set_printoptions(precision=3, suppress=True)
np.seterr(divide="raise")
np.random.seed(7)
grid = np.zeros((40, 40), order="F")
inner, top, flipped = grid[1:-1, 1:-1], grid[0], grid[::-1].T
top[:] = 100

# %%
def step(times):
    for _ in range(times):
        inner[:] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4 + rand(38, 38) * NOISE
NOISE = 0.01
step(20)
windows = np.lib.stride_tricks.sliding_window_view(grid[5], 4)
hot = np.ma.masked_less(grid, 5, copy=False)

# %%
NOISE = 0.5
step(20)
print(flipped[3, -4:], windows.mean(axis=1)[:5], hot.mean())

# %%
particles = np.zeros(5, dtype=[("x", "f4"), ("name", "U4"), ("born", "M8[s]")]).view(np.recarray)
xs = particles.x

# %%
xs += np.random.randn(5)
print(particles)
np.ones(2) / 0
