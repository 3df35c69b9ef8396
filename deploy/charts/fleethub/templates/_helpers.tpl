{{/* Short enough for the longest suffix, "-migrate", to fit a label. */}}
{{- define "hub.name" -}}
{{ contains "fleethub" .Release.Name | ternary .Release.Name (print .Release.Name "-fleethub") | trunc 55 | trimSuffix "-" }}
{{- end }}

{{/* These take (list $ COMPONENT). */}}
{{- define "hub.labels" -}}
{{ dict "app.kubernetes.io/name" "fleethub" "app.kubernetes.io/instance" (first .).Release.Name "app.kubernetes.io/component" (last .) | toJson }}
{{- end }}

{{- define "hub.metadata" -}}
name: {{ include "hub.name" (first .) }}{{ if ne (last .) "api" }}-{{ last . }}{{ end }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{ include "hub.labels" . }}
{{- end }}

{{/* A pod template, up to its one container. The caller adds that container's command, ports and probes. */}}
{{- define "hub.pod" -}}
{{- $values := (first .).Values }}
{{- $tls := and (eq (last .) "api") $values.tlsSecret -}}
metadata:
  labels: {{ include "hub.labels" . }}
  annotations: {{ toJson $values.podAnnotations }}
spec:
  restartPolicy: {{ eq (last .) "migrate" | ternary "Never" "Always" }}
  # The hub never talks to the cluster it runs on.
  automountServiceAccountToken: false
  # A Service named fleethub would set FLEETHUB_PORT and the like, which read as settings.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  {{- range $key, $value := pick $values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{ include "hub.labels" . }}
  volumes:
    - {name: data, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
    {{- if $tls }}
    - {name: tls, secret: {secretName: {{ quote $tls }}}}
    {{- end }}
    {{- range $values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
  containers:
    - name: {{ last . }}
      image: {{ $values.image | default (print "fleethub:" (first .).Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.imagePullPolicy }}
      envFrom:
        - secretRef: {name: {{ quote $values.settingsSecret }}}
      env:
        {{- /* Named one by one, so that a pod without them does not start. It would be a hub of its own, on SQLite. */}}
        {{- range list "FLEETHUB_DATABASE_URL" "FLEETHUB_REDIS_URL" "FLEETHUB_ENCRYPTION_KEYS" "FLEETHUB_ADMIN_TOKEN" }}
        - name: {{ . }}
          valueFrom:
            secretKeyRef: {name: {{ quote $values.settingsSecret }}, key: {{ . }}}
        {{- end }}
        {{- if $tls }}
        - {name: FLEETHUB_TLS_CERT_FILE, value: /etc/fleethub/tls/tls.crt}
        - {name: FLEETHUB_TLS_KEY_FILE, value: /etc/fleethub/tls/tls.key}
        {{- end }}
        {{- /* `helm upgrade --reuse-values` from an older chart has no oidc. */}}
        {{- $oidc := $values.oidc | default dict }}
        {{- if and (eq (last .) "api") $oidc.issuer }}
        - {name: FLEETHUB_OIDC_ISSUER, value: {{ quote $oidc.issuer }}}
        - {name: FLEETHUB_OIDC_CLIENT_ID, value: {{ required "oidc.issuer needs oidc.clientId" $oidc.clientId | quote }}}
        - name: FLEETHUB_OIDC_CLIENT_SECRET
          valueFrom:
            secretKeyRef: {name: {{ quote $values.settingsSecret }}, key: FLEETHUB_OIDC_CLIENT_SECRET}
        {{- with $oidc.scopes }}
        - {name: FLEETHUB_OIDC_SCOPES, value: {{ quote . }}}
        {{- end }}
        {{- end }}
        {{- with $oidc.contact }}
        - {name: FLEETHUB_ACCESS_CONTACT, value: {{ quote . }}}
        {{- end }}
        {{- range $name, $value := $values.settings }}
        {{- /* `quote` alone would write a large number as 1e+06. */}}
        - {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
        {{- end }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: tmp, mountPath: /tmp}
        {{- if $tls }}
        - {name: tls, mountPath: /etc/fleethub/tls, readOnly: true}
        {{- end }}
        {{- range $values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
