{{- $api := list . "api" }}
{{- $scheme := empty .Values.tlsSecret | ternary "HTTP" "HTTPS" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "hub.metadata" $api | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{ include "hub.labels" $api }}
  template:
    {{- include "hub.pod" $api | nindent 4 }}
          command: [fleethub, serve, "--host=::", --port=8080]
          resources: {{ toJson .Values.api.resources }}
          ports:
            - {name: api, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Requests keep arriving until every proxy has heard that the pod is going.
            preStop:
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hub.metadata" $api | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "hub.labels" $api }}
  ports:
    - name: {{ lower $scheme }}
      appProtocol: {{ lower $scheme }}
      port: {{ .Values.service.port | default (empty .Values.tlsSecret | ternary 80 443) }}
      targetPort: api
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "hub.metadata" $api | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "hub.labels" $api }}
{{- if .Values.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "hub.metadata" $api | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $.Values.ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote .Values.ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "hub.name" . }}
                port: {name: {{ lower $scheme }}}
{{- end }}
