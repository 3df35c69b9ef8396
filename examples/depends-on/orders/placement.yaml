# Each member gets this once the placement `database` is available there. Apply the two in either order.
apiVersion: fleethub/v1
kind: Placement
metadata:
  name: orders
spec:
  defaultNamespace: orders
  dependsOn: [database]
