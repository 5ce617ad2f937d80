{{- if (.Values.kube).mode }}
{{- $kube := .Values.kube }}
{{- $feed := .Values.feed | default dict }}
{{- $isProxy := eq $kube.mode "proxy" }}
{{- $name := include "nsscache.service" (list (.Release.Name | trunc 47 | trimSuffix "-") $kube.mode) }}
{{- if not $kube.tlsSecret }}{{ fail "set kube.tlsSecret to a Secret with tls.crt and tls.key" }}{{ end }}
{{- if not (or $kube.feedUrl (and $feed.enabled $feed.policy)) }}
{{- fail "kube.mode needs kube.feedUrl, or feed.enabled and feed.policy" }}
{{- end }}
{{- if and $isProxy (include "nsscache.writesSecrets" .) }}
{{- fail "this release publishes Secrets to the pods' namespace, where whoever may make a pod could use the proxy's account; install the proxy in a namespace of its own, with kind: None" }}
{{- end }}
{{- if and $isProxy $kube.clientCaConfigMap }}{{ fail "kube.clientCaConfigMap is for the webhook" }}{{ end }}
{{- $url := $kube.feedUrl | default (printf "http://%s/feed" (include "nsscache.service" (list .Values.prefix "feed"))) }}
{{- /* Below the volume, since a pull has to own its folder. */}}
{{- $dir := "--dir=/var/lib/nsscache/maps" }}
{{- $pull := list "nsscachectl" "pull" $url "--trust=/run/nsscache/trust/feed.key.pub" $dir "--apply-policy" }}
{{- range $key, $value := $kube.labels }}{{ $pull = append $pull (printf "--label=%s=%v" $key $value) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $kube.replicas }}
  selector:
    matchLabels:
      {{- include "nsscache.selector" . | nindent 6 }}
      app.kubernetes.io/component: {{ $kube.mode }}
  template:
    metadata:
      labels:
        {{- include "nsscache.selector" . | nindent 8 }}
        app.kubernetes.io/component: {{ $kube.mode }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- if $isProxy }}
      serviceAccountName: {{ $name }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      {{- include "nsscache.podSettings" . | nindent 6 }}
      initContainers:
        - name: first-pull
          command: {{ toJson $pull }}
          {{- include "nsscache.pullSettings" . | nindent 10 }}
      containers:
        - name: {{ $kube.mode }}
          {{- include "nsscache.containerSettings" (list .Values.image .Chart) | nindent 10 }}
          command:
            - nsscache-kube
            - {{ $kube.mode }}
            - {{ $dir }}
            - --listen=:8443
            - --cert=/run/nsscache/tls/tls.crt
            - --key=/run/nsscache/tls/tls.key
            {{- if $kube.clientCaConfigMap }}
            - --client-ca=/run/nsscache/tls/client-ca.crt
            {{- end }}
          env: {{ include "nsscache.kubeVariables" . }}
          ports: [{ name: https, containerPort: 8443 }]
          {{- $own := ternary "/nsscache" "" $isProxy }}
          livenessProbe: { httpGet: { scheme: HTTPS, port: https, path: {{ $own }}/healthz } }
          readinessProbe: { httpGet: { scheme: HTTPS, port: https, path: {{ $own }}/readyz } }
          resources: {{ $kube.resources | default dict | toJson }}
          volumeMounts:
            - { name: maps, mountPath: /var/lib/nsscache, readOnly: true }
            - { name: tls, mountPath: /run/nsscache/tls, readOnly: true }
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        - name: pull
          command: {{ append $pull "--every=1s" | toJson }}
          {{- include "nsscache.pullSettings" . | nindent 10 }}
      volumes:
        - { name: maps, emptyDir: { medium: Memory } }
        - name: trust
          projected:
            defaultMode: 292 # 0444
            sources:
              - configMap: { name: {{ $kube.trustConfigMap | default (print .Values.prefix "-trust") | quote }} }
        - name: tls
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret: { name: {{ quote $kube.tlsSecret }} }
              {{- with $kube.clientCaConfigMap }}
              - configMap: { name: {{ quote . }}, items: [{ key: ca.crt, path: client-ca.crt }] }
              {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
  {{- with ($kube.service).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ ($kube.service).type | default "ClusterIP" }}
  {{- with ($kube.service).clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "nsscache.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ $kube.mode }}
  ports: [{ name: https, port: 443, targetPort: https }]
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

{{- define "nsscache.pullSettings" -}}
{{ include "nsscache.containerSettings" (list .Values.image .Chart) }}
env: {{ include "nsscache.kubeVariables" . }}
resources: {{ .Values.kube.pullResources | default dict | toJson }}
volumeMounts:
  - { name: maps, mountPath: /var/lib/nsscache }
  - { name: trust, mountPath: /run/nsscache/trust, readOnly: true }
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- /* For `why`, `status` and `deny` under `kubectl exec`. */}}
{{- define "nsscache.kubeVariables" -}}
{{ concat (list (dict "name" "NSSCACHE_DIR" "value" "/var/lib/nsscache/maps") (dict "name" "NSSCACHE_DENY_FEED" "value" "none")) (.Values.extraEnv | default list) | toJson }}
{{- end }}
