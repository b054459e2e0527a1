# Added by the hub, for gpuspawner. Every Jupyter program runs this, on any Python.
import os
import runpy
import sys

script = "/run/gpuspawner/home_packages.py"
if os.environ.get("PYTHONNOUSERSITE") == "gpuspawner":  # meant for the server, and not for what it starts
    del os.environ["PYTHONNOUSERSITE"]
    if os.path.isfile(script):
        runpy.run_path(script)

script = "/run/gpuspawner/add_extension.py"
if sys.version_info >= (3, 10) and "jupyter_server.serverapp" in sys.modules and os.path.isfile(script):
    runpy.run_path(script)
