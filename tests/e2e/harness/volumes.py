"""The default storage class: each claim gets a folder of its own on the node."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from kubernetes import client, config

from .sealing import NODE_NAME

STORAGE_CLASS = "local"
PROVISIONER = "gpuspawner.test/host-path"
FOLDER = Path("/var/lib/volumes")
HERE = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]}


def provision(api: client.CoreV1Api, name: str, claim: client.V1PersistentVolumeClaim) -> None:
    folder = FOLDER / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.chown(folder, 1000, 100)  # for pods that have no fsGroup
    owner = claim.metadata
    spec = {
        "storageClassName": STORAGE_CLASS,
        "accessModes": claim.spec.access_modes,
        "capacity": claim.spec.resources.requests,
        "claimRef": {"namespace": owner.namespace, "name": owner.name, "uid": owner.uid},
        "local": {"path": str(folder)},  # to which the kubelet applies fsGroup, as it does to a disk
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [HERE]}]}},
        "persistentVolumeReclaimPolicy": "Delete",
    }
    # The annotation leaves deleting to us; without it Kubernetes tries, and marks the volume Failed.
    metadata = {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}}
    api.create_persistent_volume({"metadata": metadata, "spec": spec})


def reconcile(api: client.CoreV1Api) -> None:
    volumes = {volume.metadata.name: volume for volume in api.list_persistent_volume().items}
    for claim in api.list_persistent_volume_claim_for_all_namespaces().items:
        name = f"pvc-{claim.metadata.uid}"
        if (
            claim.spec.storage_class_name == STORAGE_CLASS
            and not claim.spec.volume_name
            and name not in volumes
        ):
            provision(api, name, claim)
    for name, volume in volumes.items():
        unwanted = (
            volume.status.phase == "Released" and volume.spec.persistent_volume_reclaim_policy == "Delete"
        )
        if unwanted and (FOLDER / name).exists():
            shutil.rmtree(FOLDER / name)
            with suppress(client.ApiException):  # a test may have deleted it first
                api.delete_persistent_volume(name)


def serve() -> None:
    config.load_kube_config()
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    client.StorageV1Api().create_storage_class(
        {"metadata": {"name": STORAGE_CLASS, "annotations": default}, "provisioner": PROVISIONER}
    )
    api = client.CoreV1Api()
    while True:
        reconcile(api)
        time.sleep(0.5)


if __name__ == "__main__":
    serve()
