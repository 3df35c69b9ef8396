apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  cluster: {{ .Values.cluster | quote }}
  limit: {{ .Values.limit | quote }}
  extras: {{ .Values.extras | toJson | quote }}
  files: {{ (.Files.Glob "files/*").AsConfig | quote }}
  release: "{{ .Release.Service }} {{ .Release.Revision }} {{ .Release.IsUpgrade }}"
  kubernetes: "{{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.KubeVersion.Minor }}"
  apis: "{{ .Capabilities.APIVersions.Has "policy/v0" }} {{ .Capabilities.APIVersions.Has "v1/Eviction" }}"
  absent: {{ lookup "v1" "ConfigMap" .Release.Namespace "absent" | toJson | quote }}
---
apiVersion: store.example.com/v1
kind: Shelf
metadata:
  name: {{ .Release.Name }}
replicas: {{ .Values.replicas }}
{{- if .Values.report }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-report
{{- end }}
{{- if .Capabilities.APIVersions.Has "alarms.example.com/v1" }}
---
apiVersion: alarms.example.com/v1
kind: Alarm
metadata:
  name: {{ .Release.Name }}
{{- end }}
