# %%
import hashlib
import matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.ticker import FuncFormatter
scores = pd.DataFrame({"a": [1, 3, 2], "b": [2, 2, 5]})
plt.figure(figsize=(3, 2))
plt.plot(scores.a);

# %%
plt.plot(scores.b)
plt.gca().yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0f} {UNIT}"))
UNIT = "ms"

# %%
UNIT = "s"
plt.savefig("first.png")
ax = scores.plot.bar()

# %%
ax.set_title("scores")
plt.savefig("second.png")
print(plt.get_fignums(), matplotlib.get_backend())
[hashlib.md5(open(name, "rb").read()).hexdigest() for name in ("first.png", "second.png")]
