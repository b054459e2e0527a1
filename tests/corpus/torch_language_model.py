# %%
import torch
import torch.nn.functional as F
from dataclasses import dataclass
from torch import nn
from tqdm import tqdm
import io
@dataclass
class Config:
    width: int = 16
    context: int = 8
text = "the queue gives the next free gpu to whoever has waited longest " * 20
letters = sorted(set(text))
encode = lambda s: [letters.index(c) for c in s]
data = torch.tensor(encode(text))
train, held_out = data[:1000], data[1000:]
generator = torch.Generator().manual_seed(5)
torch.manual_seed(1)
class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embed = nn.Embedding(len(letters), config.width)
        self.rnn = nn.LSTM(config.width, config.width, batch_first=True)
        self.head = nn.Linear(config.width, len(letters), bias=False)
        self.head.weight = self.embed.weight
    def forward(self, x):
        return self.head(self.rnn(self.embed(x))[0])
config = Config()
model = Model(config)
optimiser = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
WARM_UP = 8
warm_up = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, (step + 1) / WARM_UP))
def batch_loss():
    starts = torch.randint(len(train) - 9, (8,), generator=generator)
    rows = torch.stack([train[i : i + config.context + 1] for i in starts])
    return F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())

# %%
# Gradients accumulate across this cell and the next.
for step in (bar := tqdm(range(3), file=io.StringIO())):
    loss = batch_loss()
    loss.backward()
    bar.set_postfix(loss=loss.item())
weights = model.state_dict()

# %%
for step in range(10):
    batch_loss().backward()
    optimiser.step(), warm_up.step(), optimiser.zero_grad()
print(bar.n, weights["embed.weight"].sum(), model.head.weight is model.embed.weight)

# %%
with torch.no_grad():
    print(torch.multinomial(model(held_out[None, :8])[0].softmax(-1), 1).flatten(), batch_loss())
