# %%
import csv, gzip, json, logging, sys, warnings, zipfile
from decimal import Decimal, getcontext
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(levelname)s %(name)s %(message)s")
log = logging.getLogger("experiment")
log.addHandler(logging.FileHandler("run.log", mode="w"))
warnings.filterwarnings("error", message="too small")
getcontext().prec = 6
with open("rows.csv", "w", newline="") as out:
    writer = csv.DictWriter(out, ["id", "cost"])
    writer.writeheader()
    writer.writerows({"id": i, "cost": Decimal(i) / 7} for i in range(5))
log.info("written")

# %%
with open("rows.csv") as f:
    reader = csv.DictReader(f)
    rows = list(reader)
with gzip.open("rows.json.gz", "wt") as packed:
    json.dump(rows, packed)
with zipfile.ZipFile("all.zip", "w") as archive:
    archive.write("rows.csv")
log.info("read %d", len(rows))

# %%
log.debug("hidden")
print(open("run.log").read(), reader.fieldnames, f.name, archive.namelist(), sum(Decimal(r["cost"]) for r in rows) / 3)
warnings.warn("too small a sample")
