# %%
import numpy as np
import pandas as pd
pd.set_option("display.precision", 2)
pd.options.display.max_rows = 8
rng = np.random.default_rng(1)
pd.DataFrame({"city": rng.choice(["Oslo", "Lima", "Pune", None], 400), "price": rng.gamma(2, 30, 400),
              "sold": pd.date_range("2024-01-01", periods=400, freq="7h").astype(str)}).to_csv("sales.csv", index=False)
df = pd.read_csv("sales.csv", parse_dates=["sold"])
df.head()

# %%
raw = df
prices = df["price"]
df = df.dropna().assign(city=lambda d: d.city.astype("category"), n=lambda d: pd.array(rng.integers(0, 5, len(d)), dtype="Int64"))
by_city = df.groupby("city", observed=True)
df.dtypes

# %%
raw.loc[0, "price"] = -1
df.loc[df.price > 150, "n"] = pd.NA
print(prices[0], raw.price[0])
by_city.price.agg(["mean", "std"])

# %%
table = df.pivot_table(index=df.sold.dt.month, columns="city", values="price", observed=True)
print(_.shape, df.n.isna().sum())
table

# %%
df.merge(table.mean().rename("usual").reset_index(), on="city").sample(20, random_state=rng)
