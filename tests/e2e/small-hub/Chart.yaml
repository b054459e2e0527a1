apiVersion: v2
# The name and version that charts/gpuhub depends on, so that it can stand in there too.
name: jupyterhub
version: 4.4.0
description: The least of a hub that takes zero-to-jupyterhub's values, for tests that lack that chart
