{{- if ne .Values.kind "None" }}
{{- $kind := include "nsscache.configKind" . }}
{{- $conf := include "nsscache.conf" . | trim }}
apiVersion: v1
kind: {{ $kind }}
metadata:
  name: {{ include "nsscache.name" . }}
  {{- include "nsscache.metadata" . | nindent 2 }}
data:
  {{- if eq $kind "Secret" }}
  nsscache.conf: {{ b64enc $conf }}
  {{- else }}
  nsscache.conf: |
    {{- $conf | nindent 4 }}
  {{- end }}
{{- end }}
