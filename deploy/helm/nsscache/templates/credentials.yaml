{{- if and (not .Values.existingSecret) (include "nsscache.credentials" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "nsscache.credentials" . }}
  {{- include "nsscache.metadata" . | nindent 2 }}
data:
  nsscache-ldap-password: {{ .Values.credentials.ldapPassword | default "" | b64enc | quote }}
  nsscache-scim-auth-token: {{ .Values.credentials.scimAuthToken | default "" | b64enc | quote }}
  nsscache-client-secret: {{ .Values.credentials.clientSecret | default "" | b64enc | quote }}
{{- end }}
