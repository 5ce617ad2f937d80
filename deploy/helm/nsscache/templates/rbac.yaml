{{- if or (include "nsscache.writesSecrets" .) .Values.serviceAccountAnnotations }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nsscache.name" . }}
  {{- include "nsscache.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if include "nsscache.writesSecrets" . }}
{{- $name := include "nsscache.name" . }}
{{- $prefix := .Values.prefix }}
{{- $sections := include "nsscache.sections" . | fromJson }}
{{- $maps := regexFindAll "[a-z]+" (get $sections.passwd "maps" | default (get $sections.default "maps")) -1 }}
{{- if not $maps }}{{ fail "nsscacheConfig.default.maps names no map" }}{{ end }}
{{- $ofMaps := list }}
{{- range $maps }}{{ $ofMaps = append $ofMaps (print $prefix "-" .) }}{{ end }}
{{- $ofParts := list }}
{{- range until (int .Values.parts) }}{{ $ofParts = append $ofParts (print $prefix "-part-" .) }}{{ end }}
{{- /* The ledger takes less room than the maps, so as many Secrets as they have will do. */}}
{{- $ofState := list (print $prefix "-state") }}
{{- range until (int .Values.parts | max 1 | int) }}{{ $ofState = append $ofState (print $prefix "-state-" (add1 .)) }}{{ end }}
{{- $hasParts := not (empty $ofParts) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
rules:
  # With names listed, `create` allows a server-side apply of these and no POST at all.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
    resourceNames: {{ concat (ternary $ofParts $ofMaps $hasParts) $ofState | toJson }}
  # After a change of layout, the guard compares with these.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
    resourceNames: {{ ternary $ofMaps (list (print $prefix "-part-0")) $hasParts | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
