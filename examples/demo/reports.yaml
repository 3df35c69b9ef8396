# This placement fails on purpose: the CronJob's schedule has an hour 25. The other two objects are placed regardless.
# Correct the hour, then: fleethub apply reports -f examples/demo/reports.yaml --wait applied
apiVersion: v1
kind: Namespace
metadata:
  name: reports
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: reports
data:
  format: pdf
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  namespace: reports
spec:
  schedule: "0 25 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: report
              image: busybox:1.37
