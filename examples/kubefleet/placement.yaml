# KubeFleet's own kinds, unchanged:
#   fleethub apply -f examples/kubefleet --wait available
#   fleethub convert -f examples/kubefleet
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourcePlacement
metadata:
  name: notices
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: notices}
  policy:
    placementType: PickAll
  strategy:
    rollingUpdate: {maxUnavailable: 1}
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ResourceOverride
metadata:
  name: greeting
  namespace: notices
spec:
  placement: {name: notices}
  resourceSelectors:
    - {group: "", version: v1, kind: ConfigMap, name: banner}
  policy:
    overrideRules:
      - clusterSelector: {clusterSelectorTerms: []}
        jsonPatchOverrides:
          - {op: replace, path: /data/text, value: "Welcome to ${MEMBER-CLUSTER-NAME}"}
