# %%
import numpy as np
import pandas as pd
@pd.api.extensions.register_dataframe_accessor("geo")
class Geo:
    def __init__(self, frame):
        self.frame = frame
    @property
    def centre(self):
        return float(self.frame.lat.mean()), float(self.frame.lon.mean())
places = pd.DataFrame(np.random.default_rng(0).uniform(0, 60, (30, 2)), columns=["lat", "lon"])

# %%
def north(frame):
    return frame[frame.lat > LIMIT]
pd.DataFrame.north = north
LIMIT = 30
places.geo.centre

# %%
LIMIT = 50
places.north().geo.centre

# %%
styled = places.head(3).style.format("{:.1f}").set_uuid("x").highlight_max()

# %%
print(styled.to_html()[:300])
