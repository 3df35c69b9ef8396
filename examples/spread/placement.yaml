# Two members that differ in env: the canary and one of the two in production.
apiVersion: fleethub/v1
kind: Placement
metadata:
  name: spread
spec:
  defaultNamespace: spread
  policy:
    placementType: PickN
    numberOfClusters: 2
    topologySpreadConstraints:
      - {topologyKey: env, maxSkew: 1}
