apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: platform
value: 100000
description: Add-ons that should outlast applications on a full node.
