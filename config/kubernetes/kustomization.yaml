# The driver and its device classes. The other files here are applied one by one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - device-classes.yaml
  - daemonset.yaml
images:
  - name: gpupart
    # Where you pushed the image of the Containerfile.
    newName: gpupart
    newTag: 0.2.0
