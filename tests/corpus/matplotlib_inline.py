# %%
%matplotlib inline
import matplotlib.pyplot as plt
import numpy as np
plt.style.use("ggplot")
plt.rcParams["figure.figsize"] = (3, 2)
x = np.linspace(0, 6, 50)

# %%
fig, (left, right) = plt.subplots(1, 2, sharey=True)
(line,) = left.plot(x, np.sin(x), label="sin")
points = right.scatter(x, np.cos(x), c=x)
bar = fig.colorbar(points)

# %%
line.set_color("black")
left.set_ylim(-2, 2)
left.legend()
print(right.get_ylim())
fig

# %%
%config InlineBackend.figure_format = "retina"
plt.hist(np.sin(x));

# %%
plt.imshow(np.outer(x, x), cmap=plt.cm.magma)
plt.title("outer");
