apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-cache
data:
  revision: {{ .Release.Revision | quote }}
