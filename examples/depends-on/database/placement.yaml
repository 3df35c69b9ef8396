apiVersion: fleethub/v1
kind: Placement
metadata:
  name: database
spec:
  defaultNamespace: database
