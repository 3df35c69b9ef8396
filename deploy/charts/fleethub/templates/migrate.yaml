{{- $migrate := list . "migrate" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "hub.metadata" $migrate | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A Job that failed stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    {{- include "hub.pod" $migrate | nindent 4 }}
          command: [fleethub, db, upgrade]
          resources: {{ toJson .Values.migration.resources }}
