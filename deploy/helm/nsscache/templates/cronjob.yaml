{{- if eq .Values.kind "CronJob" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "nsscache.name" . }}
  {{- include "nsscache.metadata" . | nindent 2 }}
spec:
  schedule: {{ .Values.cronJobSchedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next run is the retry, and one that hangs must not keep it from starting.
      backoffLimit: 0
      activeDeadlineSeconds: 900
      template:
        {{- include "nsscache.pod" . | nindent 8 }}
{{- end }}
