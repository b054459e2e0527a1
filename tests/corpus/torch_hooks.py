# %%
import torch
from torch import nn
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)
torch.set_printoptions(precision=6)
net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.utils.parametrizations.spectral_norm(nn.Linear(144, 3)))
activations, norms = {}, []
def keep(name):
    def hook(module, inputs, output):
        activations[name] = output.detach()
    return hook
handle = net[1].register_forward_hook(keep("relu"))
net[0].weight.register_hook(lambda grad: norms.append(grad.norm().item()))
image = torch.randn(1, 1, 8, 8, requires_grad=True)

# %%
score = net(image)[0, 1]
score.backward()
saliency = image.grad.abs()
pixels = image.detach().numpy()
second = net[1].register_forward_hook(keep("again"))

# %%
pixels[0, 0, :4] = 0
handle.remove()
activations.clear()
net(image).sum().backward()
print(list(activations), norms, image.sum(), torch.ones(1).dtype, torch.get_num_threads())
torch.set_grad_enabled(False);

# %%
net(image), saliency.max(), score
