# %%
import torch
x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.save_for_backward(value)
        return value**2
    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad

# %%
out = Square.apply(x).mean()
out

# %%
out.backward()
x.grad
