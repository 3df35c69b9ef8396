# Every member except those with a taint other than gpu. Before applying, try:
#   fleethub member taint member-2 gpu=a100
#   fleethub member taint member-3 maintenance
apiVersion: fleethub/v1
kind: Placement
metadata:
  name: taints
spec:
  defaultNamespace: taints
  policy:
    tolerations:
      - {key: gpu, operator: Exists}
