# After values.yaml. A node's label nvidia.com/device-plugin.config chooses one of these.
config:
  default: whole
  map:
    whole: |-
      version: v1
    mig: |-
      version: v1
      flags:
        migStrategy: mixed
    shared-4: |-
      version: v1
      sharing:
        timeSlicing:
          # A second share of one card adds no compute.
          failRequestsGreaterThanOne: true
          resources:
            - {name: nvidia.com/gpu, replicas: 4}
