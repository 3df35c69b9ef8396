{{- $live := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  annotations: {helm.sh/resource-policy: keep}
data:
  password: {{ if $live }}{{ $live.data.password }}{{ else }}{{ randAlphaNum 20 | b64enc }}{{ end }}
