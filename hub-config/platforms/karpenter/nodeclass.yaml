# Replace CLUSTER with your cluster's name.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: gpu
spec:
  role: KarpenterNodeRole-CLUSTER
  amiSelectorTerms:
    # On a GPU instance this is the image with NVIDIA's driver. Pin a version in production.
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: CLUSTER}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: CLUSTER}
  blockDeviceMappings:
    # CUDA images fill the default 20 GiB.
    - deviceName: /dev/xvda
      ebs: {volumeSize: 100Gi, volumeType: gp3, encrypted: true}
