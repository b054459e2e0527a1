"""The whole `gpuspawner` command: the admin's subcommands, and the client's."""

from gpuspawner_client import cli as client

COMMANDS = {
    "check": "Find the mistakes in a policy file.",
    "demo": "Run a hub on a local cluster with simulated GPUs.",
    "doctor": "Name what is wrong with a cluster, and how to fix it.",
    "inventory": "List a cluster's GPU types and how many are free.",
    "volumes": "List homes, and give them back, or to someone else.",
}

main = client.LazyGroup({**client.main.packages, __name__: COMMANDS})
