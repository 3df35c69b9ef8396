apiVersion: v2
name: store
version: 1.0.0
kubeVersion: ">=1.20.0-0"
dependencies:
  - {name: cache, version: 0.1.0, repository: "file://../cache", condition: cache.enabled}
