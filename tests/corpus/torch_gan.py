# %%
import copy
import torch
from torch import nn
torch.manual_seed(0)
G = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
D = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(), nn.Linear(16, 1))
average = copy.deepcopy(G).requires_grad_(False)
opt_g, opt_d = (torch.optim.Adam(net.parameters(), 2e-3, betas=(0.5, 0.99)) for net in (G, D))
real = torch.distributions.Normal(torch.tensor([2.0, -1.0]), 0.3)
bce = nn.functional.binary_cross_entropy_with_logits
history = {"g": [], "d": []}
def train(steps):
    global fake, loss_d, loss_g
    for _ in range(steps):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            fake = G(torch.randn(32, 4))
            loss_d = bce(D(real.sample((32,))), torch.ones(32, 1)) + bce(D(fake.detach()), torch.zeros(32, 1))
        opt_d.zero_grad(); loss_d.backward(); opt_d.step()
        loss_g = bce(D(fake.float()), torch.ones(32, 1))
        opt_g.zero_grad(); loss_g.backward(); opt_g.step()
        for slow, fast in zip(average.parameters(), G.parameters()):
            slow.lerp_(fast.detach(), 0.1)
        history["g"].append(loss_g)
        history["d"].append(loss_d.item())
train(5)

# %%
print(fake[:2], history["g"][-2:])
train(5)

# %%
average(torch.randn(3, 4)), history["d"]
