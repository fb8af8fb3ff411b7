# Two GPUs of one partition, each with a NIC in the namespace's network. It needs KubeVirt 1.8.3 or
# later with the feature gates GPUsWithDRA, HostDevicesWithDRA and Sidecar, claim-templates.yaml in
# the namespace, and a disk there named example-root. Name the sidecar's image as you pushed it.
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: example
spec:
  runStrategy: Always
  template:
    metadata:
      annotations:
        hooks.kubevirt.io/hookSidecars: '[{"image": "gpupart:0.2.0", "command": ["gpupart-kubevirt-hook"]}]'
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
