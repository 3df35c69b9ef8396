{{- if eq (empty .Values.joinToken) (empty .Values.joinTokenSecret) }}
{{- fail "Set one of joinToken and joinTokenSecret. `fleethub member add NAME --ttl 1h` makes a join token." }}
{{- end }}
{{- with .Values.joinToken }}
apiVersion: v1
kind: Secret
metadata: {{- include "agent.metadata" (list $ "-join") | nindent 2 }}
data:
  token: {{ b64enc . | quote }}
{{- end }}
{{- with .Values.caPem }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "agent.metadata" (list $ "-ca") | nindent 2 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
