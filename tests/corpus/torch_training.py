# %%
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
X = torch.randn(256, 10)
y = (X[:, 0] * X[:, 1] > 0).long()
loader = DataLoader(TensorDataset(X, y), batch_size=32, shuffle=True)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(10, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 2))
    def forward(self, x):
        return self.layers(x)
model = Net().to(device)
optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.05, total_steps=32)
criterion = nn.CrossEntropyLoss()

# %%
for xb, yb in loader:
    optimiser.zero_grad()
    logits = model(xb.to(device))
    loss = criterion(logits, yb.to(device))
    loss.backward()
    optimiser.step()
    scheduler.step()

# %%
print(loss, model.layers[0].weight.grad.norm())
def epoch():
    total = 0
    for xb, yb in loader:
        optimiser.zero_grad()
        loss = criterion(model(xb), yb)
        loss.backward()
        optimiser.step()
        scheduler.step()
        total += loss.item()
    return total
epoch()

# %%
print(epoch(), scheduler.get_last_lr())
model.eval()
predictions = model(X)
torch.save(model, "model.pt")

# %%
(predictions.argmax(1) == y).float().mean(), torch.equal(torch.load("model.pt", weights_only=False)(X), predictions)
