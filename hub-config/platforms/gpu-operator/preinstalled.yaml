# After values.yaml, where the nodes already have the driver and the container toolkit.
driver:
  enabled: false
toolkit:
  enabled: false
