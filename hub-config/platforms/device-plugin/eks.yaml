# After values.yaml. A node has these labels as it joins, so the plugin starts without waiting for discovery.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia]}
        - matchExpressions:
            - {key: k8s.amazonaws.com/accelerator, operator: Exists}
