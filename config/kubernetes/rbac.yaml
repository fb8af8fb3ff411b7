apiVersion: v1
kind: Namespace
metadata:
  name: gpupart
  labels:
    # The driver mounts folders of the host, which no lower level allows.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpupart-dra
  namespace: gpupart
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupart-dra
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, create, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # For the node's UID, so that its slices are deleted with it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpupart-dra
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpupart-dra
subjects:
  - kind: ServiceAccount
    name: gpupart-dra
    namespace: gpupart
---
# RBAC cannot tell one node's driver from another's, but the token of a pod names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupart-dra-own-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceslices]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: from-the-driver
      expression: request.userInfo.username == "system:serviceaccount:gpupart:gpupart-dra"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([""])[0]
  validations:
    # An update cannot change any of these fields, so the old object needs no check.
    - expression: >-
        variables.node != "" &&
        object.spec.driver == "gpupart.local" &&
        object.spec.?nodeName.orValue("") == variables.node &&
        object.spec.pool.name == variables.node &&
        object.metadata.name.startsWith(variables.node + "-gpupart.local") &&
        object.metadata.name.substring(size(variables.node)).matches("^-gpupart[.]local(-[0-9]+)?$")
      message: gpupart-dra may publish only its own node's slices, with the token of its pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpupart-dra-own-node
spec:
  policyName: gpupart-dra-own-node
  validationActions: [Deny]
