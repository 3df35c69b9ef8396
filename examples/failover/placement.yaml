# One member. If it stays silent for five seconds, another takes over; a real fleet would wait some minutes.
apiVersion: fleethub/v1
kind: Placement
metadata:
  name: failover
spec:
  defaultNamespace: failover
  policy:
    placementType: PickN
    numberOfClusters: 1
  failover:
    afterSeconds: 5
