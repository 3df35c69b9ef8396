apiVersion: v1
kind: Namespace
metadata:
  name: notices
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: banner
  namespace: notices
data:
  text: Welcome
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ResourceEnvelope
metadata:
  name: quota
  namespace: notices
data:
  quota.yaml:
    apiVersion: v1
    kind: ResourceQuota
    metadata:
      name: pods
      namespace: notices
    spec:
      hard: {pods: "10"}
