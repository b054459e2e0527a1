"""The pickling library.

It is cloudpickle and not dill, because cloudpickle extends the C pickler, which is many times faster and
streams large bytes, is one file that can be loaded under another name, and changes nothing when imported.
Importing dill alters the standard pickler, and loading its file handles can truncate files.
"""

from importlib import import_module
from typing import Any

# `calls` puts cloudpickle's folder on this package's path.
cloudpickle: Any = import_module(".cloudpickle", __package__)
