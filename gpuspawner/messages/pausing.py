"""What a user is told about a paused server."""

from ..model.pausing import Report, losses_text
from ..model.times import moment_text
from ..scheduler.deadlines import Deadline


def paused_text(stop: Deadline, report: Report) -> str:
    cause = f", because {stop.cause}" if stop.cause else ""
    sentences = [f"This server was paused on {moment_text(stop.at)}{cause}."]
    if report.kernels:
        sentences.append("Its variables are saved, and come back when it is started again.")
    if report.losses:
        sentences.append(f"This could not be saved: {losses_text(report.losses)}.")
    return " ".join(sentences)
