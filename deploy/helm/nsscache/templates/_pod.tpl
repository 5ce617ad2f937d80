{{- define "nsscache.pod" -}}
{{- $name := include "nsscache.name" . }}
{{- $feed := .Values.feed | default dict }}
{{- $isJob := eq .Values.kind "CronJob" -}}
metadata:
  labels:
    {{- include "nsscache.selector" . | nindent 4 }}
    app.kubernetes.io/component: sync
  {{- with .Values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- if or (include "nsscache.writesSecrets" .) .Values.serviceAccountAnnotations }}
  serviceAccountName: {{ $name }}
  {{- end }}
  {{- if not (include "nsscache.writesSecrets" .) }}
  automountServiceAccountToken: false
  {{- end }}
  restartPolicy: {{ ternary "Never" "Always" $isJob }}
  {{- include "nsscache.podSettings" . | nindent 2 }}
  containers:
    - name: sync
      {{- include "nsscache.containerSettings" (list .Values.image .Chart) | nindent 6 }}
      command: [nsscachectl]
      args:
        - sync
        {{- if include "nsscache.writesSecrets" . }}
        - --publish={{ .Values.prefix }}
        {{- with .Values.parts }}
        - --parts={{ int . }}
        {{- end }}
        {{- end }}
        {{- if $feed.enabled }}
        - --feed=/var/lib/nsscache/feed
        - --sign-key=/run/nsscache/key/feed.key
        {{- if $feed.policy }}
        - --policy=/run/nsscache/policy
        {{- end }}
        {{- end }}
        {{- if .Values.dryRun }}
        - --dry-run
        {{- else if $feed.enabled }}
        - --follow
        {{- end }}
        {{- if not $isJob }}
        - --every={{ int .Values.fetchInterval }}s
        {{- end }}
      env:
        - { name: NSSCACHE_CONFIG, value: /run/nsscache/config/nsscache.conf }
        - { name: NSSCACHE_DIR, value: /var/lib/nsscache }
        {{- if $feed.enabled }}
        - { name: NSSCACHE_DENY_FEED, value: /var/lib/nsscache/feed }
        - { name: NSSCACHE_SIGN_KEY, value: /run/nsscache/key/feed.key }
        {{- else }}
        - { name: NSSCACHE_DENY_FEED, value: none }
        {{- end }}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
      {{- if not $isJob }}
      # Not a liveness probe: no restart mends a directory, and the back-off would delay recovery.
      readinessProbe:
        exec:
          command: [nsscachectl, status, --max-age={{ .Values.maxAge | default (max 900 (mul 3 .Values.fetchInterval)) }}]
        periodSeconds: 30
        timeoutSeconds: 10
      {{- end }}
      resources: {{ .Values.resources | default dict | toJson }}
      volumeMounts:
        - { name: maps, mountPath: /var/lib/nsscache }
        - { name: config, mountPath: /run/nsscache/config, readOnly: true }
        {{- if include "nsscache.credentials" . }}
        - { name: credentials, mountPath: /run/nsscache/credentials, readOnly: true }
        {{- end }}
        {{- if $feed.enabled }}
        - { name: key, mountPath: /run/nsscache/key, readOnly: true }
        {{- if $feed.policy }}
        - { name: policy, mountPath: /run/nsscache/policy, readOnly: true }
        {{- end }}
        {{- end }}
        {{- range .Values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
    {{- if $feed.enabled }}
    - name: nginx
      {{- include "nsscache.containerSettings" (list $feed.image .Chart) | nindent 6 }}
      command: [nginx, -e, stderr, -c, /run/nsscache/nginx/nginx.conf]
      ports: [{ name: feed, containerPort: 8080 }]
      resources: {{ $feed.resources | default dict | toJson }}
      volumeMounts:
        - { name: maps, subPath: feed, mountPath: /run/nsscache/feed, readOnly: true }
        - { name: nginx, mountPath: /run/nsscache/nginx, readOnly: true }
        - { name: scratch, mountPath: /run/nginx }
    {{- end }}
  volumes:
    {{- if $feed.enabled }}
    - { name: maps, persistentVolumeClaim: { claimName: {{ $feed.existingClaim | default $name | quote }} } }
    - { name: scratch, emptyDir: {} }
    - name: nginx
      projected:
        defaultMode: 292 # 0444
        sources:
          - configMap: { name: {{ $name }}-nginx }
    - name: key
      projected:
        defaultMode: 288 # 0440
        sources:
          - secret: { name: {{ quote $feed.signKeySecret }} }
    {{- if $feed.policy }}
    - name: policy
      projected:
        defaultMode: 292 # 0444
        sources:
          - configMap: { name: {{ $name }}-policy }
    {{- end }}
    {{- else }}
    # In memory, so that password hashes stay off the node's disk.
    - { name: maps, emptyDir: { medium: Memory } }
    {{- end }}
    - name: config
      projected:
        defaultMode: 288 # 0440
        sources:
          - {{ include "nsscache.configKind" . | untitle }}: { name: {{ $name }} }
    {{- with include "nsscache.credentials" . }}
    - name: credentials
      projected:
        defaultMode: 288 # 0440
        sources:
          - secret: { name: {{ quote . }} }
    {{- end }}
    {{- range .Values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
