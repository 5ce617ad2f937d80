{{/* 52 characters is the limit of a CronJob's name. */}}
{{- define "nsscache.name" -}}
{{ printf "%s-sync" (.Release.Name | trunc 47 | trimAll "-.") }}
{{- end }}

{{/* Takes a stem and an ending. A Service's name has no dot, starts with a letter, and ends by 63 characters. */}}
{{- define "nsscache.service" -}}
{{- $stem := regexReplaceAll "^[0-9]" (first . | replace "." "-") "n${0}" -}}
{{ $stem | trunc (sub 62 (len (last .)) | int) }}-{{ last . }}
{{- end }}

{{- define "nsscache.selector" -}}
app.kubernetes.io/name: nsscache
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nsscache.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nsscache.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "nsscache.credentials" -}}
{{- if .Values.existingSecret -}}
{{ .Values.existingSecret }}
{{- else if or .Values.credentials.ldapPassword .Values.credentials.scimAuthToken .Values.credentials.clientSecret -}}
{{ include "nsscache.name" . }}-credentials
{{- end }}
{{- end }}

{{/* Not empty if the sync writes Secrets. */}}
{{- define "nsscache.writesSecrets" -}}
{{ if and (ne .Values.kind "None") (or (not (.Values.feed).enabled) .Values.feed.keepSecrets) }}yes{{ end }}
{{- end }}

{{/* What both pods have alike. */}}
{{- define "nsscache.podSettings" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- range $key, $value := pick .Values "imagePullSecrets" "tolerations" "affinity" "nodeSelector" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes an image's values and the chart. */}}
{{- define "nsscache.containerSettings" -}}
{{- $image := first . -}}
image: {{ printf "%s:%v" $image.repository ($image.tag | default (last .).AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy | default "IfNotPresent" }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}
