# fleethub apply storefront -k examples/kustomize/prod --wait available
namespace: storefront
resources: [../base, namespace.yaml]
replicas:
  - {name: web, count: 2}
configMapGenerator:
  - name: settings
    behavior: merge
    literals: [MODE=live]
