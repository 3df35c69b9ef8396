# fleethub apply greeter --helm examples/helm/greeter --values examples/helm/prod.yaml -n default --wait available
apiVersion: v2
name: greeter
description: A Deployment, a CRD with one resource, and an install hook
version: 1.0.0
