apiVersion: fleethub/v1
kind: Placement
metadata:
  name: node-exporter
spec:
  dependsOn: [baseline]
  sources:
    - kustomize: .
