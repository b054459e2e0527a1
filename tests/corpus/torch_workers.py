# %%
import random
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler, random_split
torch.manual_seed(0)
class Signals(Dataset):
    def __init__(self, count):
        self.rows = np.random.default_rng(0).normal(size=(count, 6)).astype("float32")
    def __len__(self):
        return len(self.rows)
    def __getitem__(self, i):
        return torch.from_numpy(self.rows[i]) * SCALE + torch.randn(6) * 0.1 + random.random(), i
def collate(items):
    return torch.stack([row for row, _ in items]), [i for _, i in items]
SCALE = 1
train, test = random_split(Signals(64), [48, 16])
loader = DataLoader(train, 16, sampler=WeightedRandomSampler(torch.ones(48), 48), num_workers=2, collate_fn=collate)

# %%
for rows, ids in loader:
    print(rows.sum(), ids[:3])

# %%
SCALE = 10
first, _ = next(iter(loader))
print(rows.mean(), train.dataset is test.dataset)

# %%
first.sum(), [rows.sum() for rows, _ in loader]
