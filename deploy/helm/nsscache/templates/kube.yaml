{{- if (.Values.kube).mode }}
{{- $kube := .Values.kube }}
{{- $isProxy := eq $kube.mode "proxy" }}
{{- $name := include "nsscache.service" (list (.Release.Name | trunc 47 | trimSuffix "-") $kube.mode) }}
{{- if and $isProxy (include "nsscache.writesSecrets" .) }}
{{- fail "this release publishes Secrets to the pods' namespace, where whoever may make a pod could use the proxy's account; install the proxy in a namespace of its own, with kind: None" }}
{{- end }}
{{- if and $isProxy $kube.clientCaConfigMap }}{{ fail "kube.clientCaConfigMap is for the webhook" }}{{ end }}
{{- include "nsscache.tokenService" (dict "top" . "values" $kube "path" "kube" "name" $name "mode" $kube.mode "command" (list "nsscache-kube" $kube.mode)) }}
{{- if $isProxy }}
{{- $role := printf "%s:%s" .Release.Namespace $name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels: {{- include "nsscache.selector" . | nindent 4 }}
# RBAC cannot narrow these to a prefix, so this account's token is as good as an administrator's.
rules:
  - { apiGroups: [""], resources: [users, groups], verbs: [impersonate] }
  - { apiGroups: [authentication.k8s.io], resources: [uids, userextras/nsscache-issuer], verbs: [impersonate] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels: {{- include "nsscache.selector" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
{{- end }}
