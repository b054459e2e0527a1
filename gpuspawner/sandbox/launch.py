"""`python -m gpuspawner.sandbox.launch MODULE ARGS` runs MODULE's `main`, seconds sooner than usual."""

import gc
import sys
from importlib import import_module

if __name__ == "__main__":
    # Optional for jsonschema, which needs it only for IRIs; importing it builds dozens of parsers.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    gc.disable()  # imports make many objects and no garbage
    program = import_module(sys.argv.pop(1))
    gc.enable()
    sys.exit(program.main())
