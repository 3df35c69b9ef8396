{{/* Names are fixed, and the same as in `fleethub member add --manifest`: a namespace holds one agent. */}}
{{- define "agent.metadata" -}}
name: fleethub-agent{{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace | quote }}
labels: {{ include "agent.labels" . }}
{{- end }}

{{- define "agent.labels" -}}
{app.kubernetes.io/name: fleethub-agent}
{{- end }}
