{{- define "nsscache.pod" -}}
{{- $name := include "nsscache.name" . }}
{{- $isJob := eq .Values.kind "CronJob" -}}
metadata:
  labels:
    {{- include "nsscache.selector" . | nindent 4 }}
    app.kubernetes.io/component: sync
  {{- with .Values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  serviceAccountName: {{ $name }}
  restartPolicy: {{ ternary "Never" "Always" $isJob }}
  {{- include "nsscache.podSettings" . | nindent 2 }}
  containers:
    - name: sync
      {{- include "nsscache.containerSettings" (list .Values.image .Chart) | nindent 6 }}
      command: [nsscachectl]
      args:
        - sync
        - --publish={{ .Values.prefix }}
        {{- with .Values.parts }}
        - --parts={{ int . }}
        {{- end }}
        {{- if .Values.dryRun }}
        - --dry-run
        {{- end }}
        {{- if not $isJob }}
        - --every={{ int .Values.fetchInterval }}s
        {{- end }}
      env:
        - { name: NSSCACHE_CONFIG, value: /run/nsscache/config/nsscache.conf }
        - { name: NSSCACHE_DIR, value: /var/lib/nsscache }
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
        {{- range .Values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    # In memory, so that password hashes stay off the node's disk.
    - { name: maps, emptyDir: { medium: Memory } }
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
