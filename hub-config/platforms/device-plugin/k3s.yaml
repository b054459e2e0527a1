# After values.yaml. On k3s, only pods of this class reach the driver.
runtimeClassName: nvidia
