# Apply these in each tenant's namespace. KubeVirt takes one device from each request.
#
# The constraint keeps a claim's devices in one partition. Each selector gives its request one member
# of it, which puts nicN beside gpuN, and spares the scheduler from trying every order on a full node.
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpus-1
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition1
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member1.orValue(-1) == 0'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpus-2
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition2
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member2.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member2.orValue(-1) == 1'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpus-4
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition4
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 1'}]
        - name: gpu2
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 2'}]
        - name: gpu3
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 3'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpus-8
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition8
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 1'}]
        - name: gpu2
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 2'}]
        - name: gpu3
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 3'}]
        - name: gpu4
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 4'}]
        - name: gpu5
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 5'}]
        - name: gpu6
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 6'}]
        - name: gpu7
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 7'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpus-1-nics
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition1
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member1.orValue(-1) == 0'}]
        - name: nic0
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member1.orValue(-1) == 0'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpus-2-nics
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition2
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member2.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member2.orValue(-1) == 1'}]
        - name: nic0
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member2.orValue(-1) == 0'}]
        - name: nic1
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member2.orValue(-1) == 1'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpus-4-nics
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition4
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 1'}]
        - name: gpu2
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 2'}]
        - name: gpu3
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 3'}]
        - name: nic0
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 0'}]
        - name: nic1
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 1'}]
        - name: nic2
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 2'}]
        - name: nic3
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 3'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpus-8-nics
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition8
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 1'}]
        - name: gpu2
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 2'}]
        - name: gpu3
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 3'}]
        - name: gpu4
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 4'}]
        - name: gpu5
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 5'}]
        - name: gpu6
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 6'}]
        - name: gpu7
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 7'}]
        - name: nic0
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 0'}]
        - name: nic1
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 1'}]
        - name: nic2
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 2'}]
        - name: nic3
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 3'}]
        - name: nic4
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 4'}]
        - name: nic5
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 5'}]
        - name: nic6
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 6'}]
        - name: nic7
          exactly:
            deviceClassName: nic.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 7'}]
---
# For hosts in whole_board mode, with four NVSwitches. An A100 board needs two requests more.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: whole-board
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/board
      requests:
        - name: gpu0
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 1'}]
        - name: gpu2
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 2'}]
        - name: gpu3
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 3'}]
        - name: gpu4
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 4'}]
        - name: gpu5
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 5'}]
        - name: gpu6
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 6'}]
        - name: gpu7
          exactly:
            deviceClassName: gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 7'}]
        - name: switch0
          exactly:
            deviceClassName: switch.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 0'}]
        - name: switch1
          exactly:
            deviceClassName: switch.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 1'}]
        - name: switch2
          exactly:
            deviceClassName: switch.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 2'}]
        - name: switch3
          exactly:
            deviceClassName: switch.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?boardMember.orValue(-1) == 3'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: container-gpus-1
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition1
      requests:
        - name: gpu0
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member1.orValue(-1) == 0'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: container-gpus-2
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition2
      requests:
        - name: gpu0
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member2.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member2.orValue(-1) == 1'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: container-gpus-4
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition4
      requests:
        - name: gpu0
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 1'}]
        - name: gpu2
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 2'}]
        - name: gpu3
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member4.orValue(-1) == 3'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: container-gpus-8
spec:
  spec:
    devices:
      constraints:
        - matchAttribute: gpupart.local/partition8
      requests:
        - name: gpu0
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 0'}]
        - name: gpu1
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 1'}]
        - name: gpu2
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 2'}]
        - name: gpu3
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 3'}]
        - name: gpu4
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 4'}]
        - name: gpu5
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 5'}]
        - name: gpu6
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 6'}]
        - name: gpu7
          exactly:
            deviceClassName: container-gpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].?member8.orValue(-1) == 7'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mig-1g-10gb
spec:
  spec:
    devices:
      requests:
        - name: slice
          exactly:
            deviceClassName: mig.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].type == "1g.10gb"'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mig-3g-40gb
spec:
  spec:
    devices:
      requests:
        - name: slice
          exactly:
            deviceClassName: mig.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].type == "3g.40gb"'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vgpu-l40s-12q
spec:
  spec:
    devices:
      requests:
        - name: slice
          exactly:
            deviceClassName: vgpu.gpupart.local
            selectors: [cel: {expression: 'device.attributes["gpupart.local"].type == "L40S-12Q"'}]
