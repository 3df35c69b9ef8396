# One member with a core to spare, the canary if possible. Drain member-1 to see the copy move.
apiVersion: fleethub/v1
kind: Placement
metadata:
  name: pick-n
spec:
  defaultNamespace: pick-n
  policy:
    placementType: PickN
    numberOfClusters: 1
    affinity:
      clusterAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          clusterSelectorTerms:
            - propertySelector:
                matchExpressions:
                  - {name: resources.kubernetes-fleet.io/available-cpu, operator: Ge, values: ["1"]}
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 50
            preference:
              labelSelector:
                matchLabels: {env: canary}
