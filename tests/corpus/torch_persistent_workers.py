# %%
import torch
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.arange(24.0)), 8, shuffle=True, num_workers=2, persistent_workers=True)
print([batch.tolist() for (batch,) in loader])
batches = iter(DataLoader(loader.dataset, 4))
next(batches)

# %%
print([batch.tolist() for (batch,) in loader])

# %%
next(batches)
