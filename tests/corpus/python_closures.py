# %%
import functools, heapq, inspect, itertools, random
from collections import deque
random.seed(1)
def counter():
    count = 0
    def add():
        nonlocal count
        count += 1
    return add, lambda: count
add, total = counter()
def counted(function):
    @functools.wraps(function)
    def wrapper(*args):
        add()
        return function(*args)
    return wrapper
@counted
def score(x):
    return x * WEIGHT
@functools.lru_cache(maxsize=None)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
WEIGHT = 2
ids, colours = itertools.count(1), itertools.cycle("rgb")
recent, heap = deque(maxlen=3), []

# %%
for _ in range(4):
    heapq.heappush(heap, (score(random.gauss(0, 1)), next(ids), next(colours)))
    recent.append(heap[0])
fib(40)

# %%
WEIGHT = 100
print(score(random.gauss(0, 1)), total(), next(ids), next(colours), recent[-1] is heap[0])
print(inspect.getsource(score))

# %%
Out[2], fib(50), len(In)
