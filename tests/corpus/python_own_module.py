# %%
import os, sys
os.makedirs("project/src")
with open("project/src/helpers.py", "w") as f:
    f.write("RATE = 0.1\nseen = []\nclass Tracker:\n    def log(self, x):\n        seen.append(x * RATE)\n")
sys.path.insert(0, os.path.abspath("project/src"))
%cd -q project
%env EXPERIMENT=baseline
%load_ext autoreload
%autoreload 2

# %%
import helpers
from helpers import Tracker, seen
helpers.RATE = 0.5
tracker = Tracker()
tracker.log(4)

# %%
tracker.log(6)
print(seen, helpers.seen is seen, os.path.basename(os.getcwd()), f.closed)
!echo $EXPERIMENT

# %%
with open("src/helpers.py", "a") as f:
    f.write("    def last(self):\n        return 'reloaded'\n")
os.utime("src/helpers.py", (2e9, 2e9))

# %%
tracker.last()
