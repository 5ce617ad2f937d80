{{- if eq .Values.kind "CronJob" }}
{{- range regexFindAll "[0-9]+-[0-9]+" .Values.cronJobSchedule -1 }}
{{- if gt (splitList "-" . | first | atoi) (splitList "-" . | last | atoi) }}{{ fail (print "cronJobSchedule has the backward range " .) }}{{ end }}
{{- end }}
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
