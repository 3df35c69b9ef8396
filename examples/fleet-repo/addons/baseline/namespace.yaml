apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: v1
kind: LimitRange
metadata:
  name: defaults
  namespace: platform
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: 10m, memory: 32Mi}
      default: {memory: 256Mi}
