apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpu
spec:
  template:
    spec:
      nodeClassRef: {group: eks.amazonaws.com, kind: NodeClass, name: default}
      requirements:
        - {key: eks.amazonaws.com/instance-family, operator: In, values: [g4dn, g6]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, spot]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
      # Keeps off the pods that would hold an idle GPU node.
      taints:
        - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
      # Expiry ends a notebook too, protected or not.
      expireAfter: 336h
  limits:
    nvidia.com/gpu: 8
  disruption:
    consolidationPolicy: WhenEmpty
    # Long enough to restart a server without waiting for a new node.
    consolidateAfter: 5m
