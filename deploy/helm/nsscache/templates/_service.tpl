{{/* The Deployment and Service of a program that takes tokens, beside a pull of the feed.
     Takes the chart as `top`, and the program's `values`, their `path`, its `name`, `mode` and `command`. */}}
{{- define "nsscache.tokenService" }}
{{- $part := . }}{{ $own := .values }}{{ $mode := .mode }}{{ $name := .name }}
{{- $isProxy := eq $mode "proxy" }}
{{- with .top }}
{{- if not $own.tlsSecret }}{{ fail (printf "set %s.tlsSecret to a Secret with tls.crt and tls.key" $part.path) }}{{ end }}
{{- if not (or $own.feedUrl (and (.Values.feed).enabled .Values.feed.policy)) }}
{{- fail (printf "the %s needs %s.feedUrl, or feed.enabled and feed.policy" $mode $part.path) }}
{{- end }}
{{- $url := $own.feedUrl | default (printf "http://%s/feed" (include "nsscache.service" (list .Values.prefix "feed"))) }}
{{- /* Below the volume, since a pull has to own its folder. */}}
{{- $dir := "--dir=/var/lib/nsscache/maps" }}
{{- $pull := list "nsscachectl" "pull" $url "--trust=/run/nsscache/trust/feed.key.pub" $dir "--apply-policy" }}
{{- range $key, $value := $own.labels }}{{ $pull = append $pull (printf "--label=%s=%v" $key $value) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $own.replicas }}
  selector:
    matchLabels:
      {{- include "nsscache.selector" . | nindent 6 }}
      app.kubernetes.io/component: {{ $mode }}
  template:
    metadata:
      labels:
        {{- include "nsscache.selector" . | nindent 8 }}
        app.kubernetes.io/component: {{ $mode }}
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
          {{- include "nsscache.pullSettings" (list . $own) | nindent 10 }}
      containers:
        - name: {{ $mode }}
          {{- include "nsscache.containerSettings" (list .Values.image .Chart) | nindent 10 }}
          command:
            {{- range $part.command }}
            - {{ quote . }}
            {{- end }}
            - {{ $dir }}
            - --listen=:8443
            - --cert=/run/nsscache/tls/tls.crt
            - --key=/run/nsscache/tls/tls.key
            {{- if $own.clientCaConfigMap }}
            - --client-ca=/run/nsscache/tls/client-ca.crt
            {{- end }}
          env: {{ include "nsscache.serviceVariables" . }}
          ports: [{ name: https, containerPort: 8443 }]
          {{- $probes := ternary "/nsscache" "" $isProxy }}
          livenessProbe: { httpGet: { scheme: HTTPS, port: https, path: {{ $probes }}/healthz } }
          readinessProbe: { httpGet: { scheme: HTTPS, port: https, path: {{ $probes }}/readyz } }
          resources: {{ $own.resources | default dict | toJson }}
          volumeMounts:
            - { name: maps, mountPath: /var/lib/nsscache, readOnly: true }
            - { name: tls, mountPath: /run/nsscache/tls, readOnly: true }
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        - name: pull
          command: {{ append $pull "--every=1s" | toJson }}
          {{- include "nsscache.pullSettings" (list . $own) | nindent 10 }}
      volumes:
        - { name: maps, emptyDir: { medium: Memory } }
        - name: trust
          projected:
            defaultMode: 292 # 0444
            sources:
              - configMap: { name: {{ $own.trustConfigMap | default (print .Values.prefix "-trust") | quote }} }
        - name: tls
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret: { name: {{ quote $own.tlsSecret }} }
              {{- with $own.signingKeySecret }}
              - secret: { name: {{ quote . }}, items: [{ key: key, path: signing-key }] }
              {{- end }}
              {{- with $own.clientCaConfigMap }}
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
  {{- with ($own.service).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ ($own.service).type | default "ClusterIP" }}
  {{- with ($own.service).clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "nsscache.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ $mode }}
  ports: [{ name: https, port: 443, targetPort: https }]
{{- end }}
{{- end }}

{{- define "nsscache.pullSettings" -}}
{{- $own := last . }}
{{- with first . -}}
{{ include "nsscache.containerSettings" (list .Values.image .Chart) }}
env: {{ include "nsscache.serviceVariables" . }}
resources: {{ $own.pullResources | default dict | toJson }}
volumeMounts:
  - { name: maps, mountPath: /var/lib/nsscache }
  - { name: trust, mountPath: /run/nsscache/trust, readOnly: true }
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* For `why`, `status` and `deny` under `kubectl exec`. */}}
{{- define "nsscache.serviceVariables" -}}
{{ concat (list (dict "name" "NSSCACHE_DIR" "value" "/var/lib/nsscache/maps") (dict "name" "NSSCACHE_DENY_FEED" "value" "none")) (.Values.extraEnv | default list) | toJson }}
{{- end }}
