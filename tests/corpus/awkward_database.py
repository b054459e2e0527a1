# %%
import sqlite3
import pandas as pd
connection = sqlite3.connect("runs.db")
pd.DataFrame({"run": range(6), "loss": [0.9, 0.7, 0.6, 0.65, 0.5, 0.55]}).to_sql("runs", connection, index=False)
best = pd.read_sql("select * from runs order by loss limit 3", connection)

# %%
best.loss.mean()

# %%
connection.execute("select count(*) from runs").fetchone()
