# %%
import numpy as np
import pandas as pd
np.random.seed(3)
index = pd.date_range("2023-03-20", periods=2000, freq="h", tz="Europe/Berlin")
load = pd.Series(np.random.randn(2000).cumsum(), index, name="load")
load.attrs["unit"] = "MW"

# %%
daily = load.resample("D")
window = load.rolling("36h")
april = load["2023-04"]
frame = pd.concat({"a": load, "b": load.shift(24)}, axis=1).stack()

# %%
april.iloc[:5] = 0
print(load["2023-04"].head(2), load.index.freq, load.attrs)
daily.mean().head()

# %%
noisy = window.mean() + np.random.randn(len(load))
bins = pd.qcut(noisy, 4)
frame.groupby(level=1).sum()

# %%
bins.value_counts().sort_index(), noisy.idxmax()
