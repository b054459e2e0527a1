"""Run every check, and sum up."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field

from ..model.scheduling import Json
from . import commitments, dra, installation, leftovers, nodes, offerings, plugins, runtimes
from .evidence import Evidence
from .findings import Finding, NotChecked, Outcomes

# Scripts match on these ids, so they never change.
CHECKS: dict[str, Callable[[Evidence], Outcomes]] = {
    "no-gpus": nodes.no_gpus,
    "gpu-resource-missing": nodes.gpu_resource_missing,
    "node-never-leaves": nodes.node_never_leaves,
    "plugin-misses-taint": plugins.plugin_misses_taint,
    "plugin-on-cpu-nodes": plugins.plugin_on_cpu_nodes,
    "gpus-unhealthy": nodes.gpus_unhealthy,
    "feature-labels-missing": nodes.feature_labels_missing,
    "dra-only": dra.dra_unusable,
    "runtime-class-missing": runtimes.runtime_class_missing,
    "runtime-class-needed": runtimes.runtime_class_needed,
    "policy-mistakes": offerings.policy_mistakes,
    "image-too-new": offerings.image_too_new,
    "profile-unservable": offerings.profile_unservable,
    "profile-unusable": offerings.profile_unusable,
    "pool-never-scales": offerings.pool_never_scales,
    "commitment-uncovered": commitments.commitment_uncovered,
    "commitment-unusable": commitments.commitment_unusable,
    "gpus-exposed": runtimes.gpus_exposed,
    "orphans": leftovers.orphans,
    "ownerless-claims": leftovers.ownerless_claims,
    "hub-rights": installation.hub_rights,
    "keeper-silent": installation.keeper_silent,
    "no-default-storage-class": installation.no_default_storage_class,
    "ledger-not-kept": installation.ledger_not_kept,
}


@dataclass
class Result:
    """All that one check has found, noted and been unable to check."""

    check: str
    findings: list[Finding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, check: str, outcomes: Iterable[Finding | NotChecked | str]) -> "Result":
        result = cls(check)
        try:
            for outcome in outcomes:
                if isinstance(outcome, Finding):
                    result.findings.append(outcome)
                else:
                    (result.notes if isinstance(outcome, str) else result.gaps).append(str(outcome))
        except NotChecked as gap:
            result.gaps.append(str(gap))
        result.gaps = list(dict.fromkeys(result.gaps))
        return result


def examine(evidence: Evidence) -> list[Result]:
    return [Result.of(check, function(evidence)) for check, function in CHECKS.items()]


def summary(evidence: Evidence, results: list[Result]) -> Json:
    findings = [{"check": r.check, **asdict(finding)} for r in results for finding in r.findings]
    passed = [result.check for result in results if not (result.findings or result.gaps)]
    return {
        # To have seen nothing is not a clean bill of health.
        "ok": bool(passed or findings) and not any(finding["severity"] == "error" for finding in findings),
        "platform": evidence.platform.name,
        "gpu_operator": evidence.platform.operator,
        "namespace": evidence.hub.namespace,
        "findings": sorted(findings, key=lambda finding: finding["severity"] != "error"),
        "not_checked": [{"check": result.check, "reason": gap} for result in results for gap in result.gaps],
        "passed": passed,
        "notes": [note for result in results for note in result.notes],
    }
