apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-announce
  annotations:
    helm.sh/hook: post-install,post-upgrade
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: announce
          image: busybox:1.37
          command: [echo, {{ .Values.greeting | quote }}]
