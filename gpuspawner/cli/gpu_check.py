"""`gpuspawner gpu-check`: prove that each visible GPU computes, or say why not."""

import json
import os
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

import click

from gpuspawner.cli import gpu_problems as problems
from gpuspawner.cli.cuda_builds import Build, find_builds
from gpuspawner.cli.cuda_driver import CudaError, Driver, DriverMissing, DriverTooOld, Gpu
from gpuspawner.cli.gpu_problems import Problem, dotted

# Not a multiple of the block size, so that the last, partial block is tested too.
LENGTH = 50_001


@dataclass
class Report:
    driver_cuda: tuple[int, int] | None = None
    gpus: list[Gpu] = field(default_factory=list)
    verified: set[int] = field(default_factory=set)
    builds: list[Build] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return bool(self.verified) and not self.problems


def check_gpus(report: Report) -> None:
    try:
        driver = Driver()
        report.driver_cuda = driver.cuda_version()
        count = driver.count()
    except DriverMissing:
        report.problems.append(problems.no_gpu(os.environ, has_driver=False))
    except DriverTooOld as error:
        report.problems.append(problems.driver_lacks(str(error)))
    except CudaError as error:
        if error.status in (problems.NO_DEVICE, problems.STUB_LIBRARY):
            report.problems.append(problems.no_gpu(os.environ, has_driver=error.status == problems.NO_DEVICE))
        else:
            report.problems.append(problems.failed_call(error))
    else:
        if not count:
            report.problems.append(problems.no_gpu(os.environ, has_driver=True))
        for index in range(count):
            check_sum(driver, index, report)


def check_sum(driver: Driver, index: int, report: Report) -> None:
    # Large odd steps set bits all over each word, and 31 bits keep every sum from overflowing.
    left = [n * 2_654_435_761 % 2**31 for n in range(1, LENGTH + 1)]
    right = [n * 40_503 % 2**31 for n in range(1, LENGTH + 1)]
    try:
        report.gpus.append(driver.describe(index))
        total = driver.add(index, left, right)
    except CudaError as error:
        report.problems.append(problems.failed_call(error, index))
        return
    if wrong := sum(a + b != c for a, b, c in zip(left, right, total, strict=True)):
        report.problems.append(problems.wrong_sum(index, wrong, LENGTH))
    else:
        report.verified.add(index)


def check(python: str) -> Report:
    report = Report()
    check_gpus(report)
    if not (report.gpus and report.driver_cuda):
        report.notes.append("Only NVIDIA GPUs are checked; AMD and Intel GPUs are not.")
        return report
    report.builds, report.notes = find_builds(python)
    for build in report.builds:
        if build.cuda:
            report.problems += problems.unsuitable(build, report.driver_cuda, report.gpus)
        else:
            report.notes.append(
                f"{build.name} is built without CUDA; install a CUDA build to use these GPUs."
            )
    return report


def as_json(report: Report) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "driver_cuda": report.driver_cuda and dotted(report.driver_cuda),
        "gpus": [
            {
                "index": gpu.index,
                "name": gpu.name,
                "memory_mib": gpu.memory_mib,
                "compute_capability": dotted(gpu.capability),
                "sum_correct": gpu.index in report.verified,
            }
            for gpu in report.gpus
        ],
        "builds": [
            {"name": build.name, "cuda": build.cuda and dotted(build.cuda)} for build in report.builds
        ],
        "problems": [asdict(problem) for problem in report.problems],
        "notes": report.notes,
    }


def show(report: Report) -> None:
    if report.driver_cuda:
        click.echo(f"Driver: supports CUDA {dotted(report.driver_cuda)}")
    for gpu in report.gpus:
        outcome = "sum correct" if gpu.index in report.verified else "FAILED"
        details = f"{gpu.memory_mib} MiB, compute capability {dotted(gpu.capability)}"
        click.echo(f"GPU {gpu.index}: {gpu.name}, {details}: {outcome}")
    for build in report.builds:
        if build.cuda:
            click.echo(f"{build.name}: built for CUDA {dotted(build.cuda)}")
    for problem in report.problems:
        click.secho(problem.message, fg="red")
    for note in report.notes:
        click.secho(note, fg="yellow")
    click.secho("Passed." if report.ok else "Failed.", bold=True)


@click.command("gpu-check")
@click.option("--json", "wants_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "--python",
    type=click.Path(exists=True, dir_okay=False, executable=True),
    help="Examine the PyTorch and TensorFlow of this Python, such as ~/envs/mine/bin/python.",
)
def command(wants_json: bool, python: str | None) -> None:
    """Add two vectors on every visible NVIDIA GPU and verify the sum.

    Also checks that the installed PyTorch and TensorFlow suit the driver and the GPUs.
    Exits with 1 if anything fails, or if there is no GPU. AMD and Intel GPUs are not checked.
    """
    report = check(os.path.abspath(python) if python else sys.executable)
    if wants_json:
        click.echo(json.dumps(as_json(report), indent=2))
    else:
        show(report)
    sys.exit(0 if report.ok else 1)
