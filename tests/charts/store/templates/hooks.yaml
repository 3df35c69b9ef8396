{{- range $name, $event := dict "seed" "pre-install" "migrate" "pre-upgrade" "check" "test" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  annotations: {helm.sh/hook: {{ $event }}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: job, image: {{ $.Values.migration | quote }}}]
{{- end }}
