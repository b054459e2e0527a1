"""Saves and restores one IPython kernel, on Python 3.8 or newer.

Only `calls` runs in the notebook server. A kernel loads the rest by path, as `_gpuspawner_kernel`, with
cloudpickle inside that package, so it needs nothing installed and keeps its own cloudpickle.

A saved state refers by name to the functions that rebuild its objects. Renaming one, or changing its
arguments, needs a new `manifest.FORMAT`.
"""
