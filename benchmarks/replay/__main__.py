"""Replay a trace's GPU requests through the real allocator, beside strict order and take-whatever-fits.

python -m benchmarks.replay openb_pod_list_gpuspec33.csv --gpus 32 40 48 --queue max_wait=3650d
"""

import argparse
import sys
from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import ValidationError

from gpuspawner.model.policy.schema import Preemption, Queue, Section

from .figures import foresight, markdown, service
from .lines import Hub, Simple
from .playing import play
from .trace import ASSIGNMENTS, GPUS_PER_NODE, half, read_tasks

S = TypeVar("S", bound=Section)


def _nodes(text: str) -> int:
    nodes, rest = divmod(int(text), GPUS_PER_NODE)
    if rest or nodes < 1:
        raise argparse.ArgumentTypeError(f"nodes have {GPUS_PER_NODE} GPUs each; give a multiple of that")
    return nodes


def _section(kind: type[S], settings: list[str], example: str) -> S:
    pairs = (setting.partition("=") for setting in settings)
    try:
        return kind.model_validate({key: yaml.safe_load(value) for key, _, value in pairs})
    except (ValidationError, yaml.YAMLError):
        name = kind.__name__.lower()
        sys.exit(f"--{name} takes keys of the policy's {name} section; write them as in {example}.")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path, help="the trace's openb_pod_list_gpuspec33.csv")
    parser.add_argument("--gpus", type=_nodes, nargs="+", default=[4, 5, 6], dest="sizes", metavar="N")
    parser.add_argument("--users", nargs="+", choices=ASSIGNMENTS, default=["skewed"], help="who asks")
    parser.add_argument("--seed", type=int, default=0, help="of that assignment")
    parser.add_argument("--queue", nargs="+", default=[], metavar="KEY=VALUE", help="in place of defaults")
    parser.add_argument("--preemption", nargs="+", default=[], metavar="KEY=VALUE", help="likewise")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="check every Nth waiter's estimate")
    parser.add_argument("--half", choices=["first", "second"], help="check only the estimates in that half")
    options = parser.parse_args(arguments)
    queue = _section(Queue, options.queue, "hold=2h")
    preemption = _section(Preemption, options.preemption, "min_run_time=4h")
    try:
        traces = {users: read_tasks(options.trace, users, options.seed) for users in options.users}
    except OSError as error:
        sys.exit(f"{options.trace} cannot be read ({error.strerror}).")
    except ValueError:
        sys.exit(f"{options.trace} is not the trace's list of requests; give openb_pod_list_gpuspec33.csv.")
    served, foreseen = [], []
    for nodes in options.sizes:
        gpus, tasks = nodes * GPUS_PER_NODE, traces[options.users[0]]
        for name, strict in [("strict order", True), ("whatever fits", False)]:
            result = play(tasks, Simple(nodes, queue, strict))
            served.append({"GPUs": str(gpus), "Rule": name} | service(result, gpus, queue.max_wait))
        for users, tasks in traces.items():
            judged = half(tasks, options.half) if options.half else None
            result = play(tasks, hub := Hub(nodes, queue, max(1, options.every), preemption, judged))
            served.append(
                {"GPUs": str(gpus), "Rule": f"gpuspawner, {users}"} | service(result, gpus, queue.max_wait)
            )
            foreseen.append({"GPUs": str(gpus), "Users": users} | foresight(result, hub.estimates))
    print(f"{len(tasks)} requests, {sum(bool(task.gpus) for task in tasks)} for GPUs. Users are synthetic.")
    print("Times are in hours, and waits are median / worst by number of GPUs.\n")
    print(markdown(served), markdown(foreseen), sep="\n\n")


if __name__ == "__main__":
    main()
