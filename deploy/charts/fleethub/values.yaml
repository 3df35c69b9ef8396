# A Secret that you make first, with the keys FLEETHUB_DATABASE_URL, FLEETHUB_REDIS_URL, FLEETHUB_ENCRYPTION_KEYS and
# FLEETHUB_ADMIN_TOKEN, and any other secret setting. The chart makes none, so no uninstall can lose the keys.
settingsSecret: fleethub
# Other settings, such as FLEETHUB_LEASE_SECONDS: 30.
settings: {}

# Single sign-on. Put FLEETHUB_OIDC_CLIENT_SECRET in settingsSecret.
oidc:
  issuer: ""
  clientId: ""
  # Empty means "openid email profile".
  scopes: ""
  # Whom someone with no grant is told to ask.
  contact: ""

# Empty means fleethub:<appVersion>. No registry publishes it: build deploy/Dockerfile and push it to yours.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

api:
  replicas: 2
  # No memory limits by default, since the need follows the largest placement.
  resources:
    requests: {cpu: 250m, memory: 512Mi}
worker:
  replicas: 2
  extraArgs: []
  resources:
    requests: {cpu: 250m, memory: 512Mi}
migration:
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# A kubernetes.io/tls Secret. With it the hub itself serves HTTPS.
tlsSecret: ""

service:
  type: ClusterIP
  # Unset means 443 with tlsSecret, else 80.
  port: null
  annotations: {}

ingress:
  # An Ingress is made when this is set.
  host: ""
  className: ""
  # A kubernetes.io/tls Secret, for TLS that ends at the ingress controller.
  tlsSecret: ""
  annotations: {}

# For every pod, the migration's too. A volume can hold the CA of PostgreSQL or Redis.
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
