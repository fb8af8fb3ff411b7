# Gives the host's PCIe tree to each VM that has the label gpupart.local/pcie-tree: "true". It needs
# KubeVirt 1.9 with the feature gate Plugins, and Kubernetes 1.36. For 1.34 and 1.35, turn on the
# gate MutatingAdmissionPolicy and its API, and write v1beta1 for the two policy objects.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: gpupart-kubevirt-hook
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    # KubeVirt copies a VM's labels to its pod.
    objectSelector:
      matchLabels:
        kubevirt.io: virt-launcher
        gpupart.local/pcie-tree: "true"
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  matchConditions:
    - name: has-the-plugins-volume
      expression: object.spec.?volumes.orValue([]).exists(each, each.name == "kubevirt-plugin-sockets")
  mutations:
    # An init container that always restarts ends with the pod, even if the launcher crashes. Its
    # limits equal its requests, so that a VM with dedicated CPUs keeps them. Name the image as you
    # pushed it.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: "add", path: "/spec/initContainers", value: []}]) +
          [JSONPatch{op: "add", path: "/spec/initContainers/-", value: {
            "name": dyn("gpupart-hook"),
            "image": dyn("gpupart:0.2.0"),
            "command": dyn(["gpupart-kubevirt-hook", "--plugin"]),
            "restartPolicy": dyn("Always"),
            "resources": dyn({
              "requests": {"cpu": "200m", "memory": "64Mi"},
              "limits": {"cpu": "200m", "memory": "64Mi"}}),
            "securityContext": dyn({
              "runAsUser": dyn(107),
              "runAsNonRoot": dyn(true),
              "allowPrivilegeEscalation": dyn(false),
              "capabilities": dyn({"drop": ["ALL"]})}),
            "volumeMounts": dyn([{
              "name": "kubevirt-plugin-sockets",
              "mountPath": "/var/run/kubevirt-plugin/gpupart",
              "subPath": "gpupart"}])}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gpupart-kubevirt-hook
spec:
  policyName: gpupart-kubevirt-hook
---
apiVersion: plugin.kubevirt.io/v1alpha1
kind: Plugin
metadata:
  name: gpupart
spec:
  condition: '"gpupart.local/pcie-tree" in vmi.Labels && vmi.Labels["gpupart.local/pcie-tree"] == "true"'
  failureStrategy: Fail
  mutatingAdmissionPolicies:
    - name: gpupart-kubevirt-hook
  domainHooks:
    - sidecar:
        socketPath: /var/run/kubevirt-plugin/gpupart/hook.sock
