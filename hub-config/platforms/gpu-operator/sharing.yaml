# After values.yaml. A node's label nvidia.com/mig.config splits its cards, and
# nvidia.com/device-plugin.config=shared-4 time-slices them.
mig:
  strategy: mixed
devicePlugin:
  config:
    create: true
    name: gpu-sharing
    default: whole
    data:
      whole: |-
        version: v1
      shared-4: |-
        version: v1
        sharing:
          timeSlicing:
            # A second share of one card adds no compute.
            failRequestsGreaterThanOne: true
            resources:
              - {name: nvidia.com/gpu, replicas: 4}
