{{- $worker := list . "worker" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "hub.metadata" $worker | nindent 2 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels: {{ include "hub.labels" $worker }}
  template:
    {{- include "hub.pod" $worker | nindent 4 }}
          command: [fleethub, worker, "--metrics-host=::", --metrics-port=9090]
          args: {{ toStrings .Values.worker.extraArgs | toJson }}
          resources: {{ toJson .Values.worker.resources }}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
