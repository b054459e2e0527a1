# After values.yaml. A node has this label as it joins, so the plugin starts without waiting for discovery.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}
