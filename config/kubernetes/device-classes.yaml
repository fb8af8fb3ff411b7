# A whole GPU on VFIO.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.gpupart.local
spec:
  selectors:
    - cel:
        expression: device.driver == "gpupart.local" && device.attributes["gpupart.local"].kind == "gpu"
---
# An RDMA NIC beside a GPU of the same claim.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nic.gpupart.local
spec:
  selectors:
    - cel:
        expression: device.driver == "gpupart.local" && device.attributes["gpupart.local"].kind == "nic"
---
# An NVSwitch, on a host in whole_board mode.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: switch.gpupart.local
spec:
  selectors:
    - cel:
        expression: device.driver == "gpupart.local" && device.attributes["gpupart.local"].kind == "switch"
---
# The second port of a NIC of the same claim. KubeVirt passes one function for each request.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nic-port.gpupart.local
spec:
  selectors:
    - cel:
        expression: device.driver == "gpupart.local" && device.attributes["gpupart.local"].kind == "nicPort"
---
# A whole GPU on the host's driver, for an ordinary container.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: container-gpu.gpupart.local
spec:
  selectors:
    - cel:
        expression: device.driver == "gpupart.local" && device.attributes["gpupart.local"].kind == "gpu"
  config:
    - opaque:
        driver: gpupart.local
        parameters: {container: true}
---
# A MIG slice for a container.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mig.gpupart.local
spec:
  selectors:
    - cel:
        expression: device.driver == "gpupart.local" && device.attributes["gpupart.local"].kind == "mig"
---
# A vGPU, or a VF of an AMD or Intel GPU, for a VM.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vgpu.gpupart.local
spec:
  selectors:
    - cel:
        expression: device.driver == "gpupart.local" && device.attributes["gpupart.local"].kind == "vgpu"
