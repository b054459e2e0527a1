# %%
import threading
def stream():
    yield from range(100)
rows, kept = stream(), []
progress = open("progress.txt", "w")
progress.write("started\n")
stop = threading.Event()
watcher = threading.Thread(target=stop.wait, name="watcher", daemon=True)
watcher.start()
kept.append(next(rows))

# %%
print(kept)

# %%
kept.append(next(rows))
progress.close()
stop.set()
