# Two GPUs of one partition, each with a NIC in the namespace's network. It needs KubeVirt 1.9 with
# the feature gates HostDevices and Plugins, kubevirt-plugin.yaml, claim-templates.yaml in the
# namespace, and a disk there named example-root. docs/kubevirt.md says what differs on 1.8.
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: example
spec:
  runStrategy: Always
  template:
    metadata:
      labels:
        gpupart.local/pcie-tree: "true"
    spec:
      # Devices on VFIO cannot migrate.
      evictionStrategy: None
      resourceClaims:
        - name: devices
          resourceClaimTemplateName: gpus-2-nics
      domain:
        machine:
          type: q35
        firmware:
          bootloader:
            efi:
              secureBoot: false
        cpu:
          model: host-passthrough
          cores: 24
        memory:
          guest: 256Gi
        devices:
          gpus:
            - {name: gpu0, claimName: devices, requestName: gpu0}
            - {name: gpu1, claimName: devices, requestName: gpu1}
          hostDevices:
            - {name: nic0, claimName: devices, requestName: nic0}
            - {name: nic1, claimName: devices, requestName: nic1}
          disks:
            - name: root
              disk: {bus: virtio}
      volumes:
        - name: root
          persistentVolumeClaim:
            claimName: example-root
