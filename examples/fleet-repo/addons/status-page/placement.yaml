apiVersion: fleethub/v1
kind: Placement
metadata:
  name: status-page
spec:
  defaultNamespace: platform
  dependsOn: [baseline]
  sources:
    - helm:
        chart: ../../charts/status-page
        values: {member: "${MEMBER-CLUSTER-NAME}"}
        memberValues:
          - clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {env: prod}}}]}
            valuesFiles: [prod.yaml]
          - clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {region: east}}}]}
            valuesFiles: [east.yaml]
  strategy:
    stages:
      - name: canary
        labelSelector:
          matchLabels: {env: canary}
      - name: the-rest
