cluster: none
replicas: 1
image: "store:1"
migration: "migrate:1"
limit: 1000000
extras: {colour: blue, size: small}
report: true
cache:
  enabled: true
