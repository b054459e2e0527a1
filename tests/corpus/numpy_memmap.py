# %%
import numpy as np
from pathlib import Path
folder = Path("features")
folder.mkdir()
store = np.memmap(folder / "all.dat", "float32", "w+", shape=(200, 16))
store[:100] = np.random.default_rng(0).normal(size=(100, 16))
rest = store[100:]

# %%
rest[:] = store[:100] * 2
rest.flush()
np.save(folder / "mean.npy", store.mean(axis=0))
mean = np.load(folder / "mean.npy", mmap_mode="r")

# %%
np.savez(folder / "both.npz", a=store[:2], b=mean)
with np.load(folder / "both.npz") as both:
    a = both["a"]
print(np.fromfile(folder / "all.dat", "float32").sum(), mean[:3])

# %%
type(rest), a.sum(), (store - mean).std()
