# %%
import multiprocessing, queue, subprocess, threading
from concurrent.futures import ThreadPoolExecutor, as_completed
def work(n):
    return sum(i * i for i in range(n)) % MODULUS
MODULUS = 97
lock, results = threading.Lock(), queue.Queue()
with ThreadPoolExecutor(2) as executor:
    futures = {executor.submit(work, n): n for n in range(10, 14)}

# %%
def record(n):
    with lock:
        results.put(work(n))
thread = threading.Thread(target=record, args=(50,))
thread.start()
thread.join()
with multiprocessing.get_context("fork").Pool(2) as pool:
    spread = pool.map(work, range(5))
done = subprocess.run(["echo", "hi"], capture_output=True, text=True)

# %%
record(60)
print(results.get(), results.get(), thread.is_alive(), spread, done.stdout)
sorted((futures[future], future.result()) for future in as_completed(futures))
