{{- if eq .Values.kind "Deployment" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "nsscache.name" . }}
  {{- include "nsscache.metadata" . | nindent 2 }}
spec:
  replicas: 1
  # An old and a new pod with different settings would keep undoing each other's work.
  strategy: { type: Recreate }
  selector:
    matchLabels:
      {{- include "nsscache.selector" . | nindent 6 }}
      app.kubernetes.io/component: sync
  template:
    {{- include "nsscache.pod" . | nindent 4 }}
{{- end }}
