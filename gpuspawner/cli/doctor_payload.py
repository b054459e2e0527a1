"""gpu-check as one command line, for an image that has Python and nothing of ours."""

import base64
import json
import zlib
from importlib.resources import files

_MODULES = ("cuda_builds", "cuda_driver", "gpu_problems", "gpu_check")  # each imports only earlier ones

# The result goes into the pod's status, which needs no right to read logs and holds 4096 bytes.
_LOADER = """
import base64, json, sys, types, zlib

def module(name):
    sys.modules[name] = types.ModuleType(name)
    return sys.modules[name]

# click only declares gpu-check's options, and the image may lack it.
click = module("click")
click.command = click.option = click.Path = lambda *args, **options: lambda function: function
module("gpuspawner").cli = cli = module("gpuspawner.cli")
for name, source in json.loads(zlib.decompress(base64.b64decode(sys.argv[1]))):
    setattr(cli, name, module("gpuspawner.cli." + name))
    exec(compile(source, name + ".py", "exec"), vars(getattr(cli, name)))
report = cli.gpu_check.check(sys.executable)
result = {
    "ok": report.ok,
    "gpus": [gpu.name[:40] for gpu in report.gpus[:16]],
    "problems": {problem.code: problem.message[:400] for problem in report.problems[:5]},
}
with open(sys.argv[2], "w") as file:
    json.dump(result, file)
sys.exit(0 if report.ok else 1)
"""


def check_command(result_file: str = "/dev/termination-log") -> list[str]:
    sources = [(name, files(__package__).joinpath(f"{name}.py").read_text("utf-8")) for name in _MODULES]
    # Encoded, because the kubelet expands $(NAME) in arguments.
    packed = base64.b64encode(zlib.compress(json.dumps(sources).encode())).decode()
    return ["python3", "-c", _LOADER, packed, result_file]
