{{- if (.Values.slurmUserProvisioning).enabled }}
{{- $slurm := .Values.slurmUserProvisioning }}
{{- $feed := .Values.feed | default dict }}
{{- $name := printf "%s-slurm" (.Release.Name | trunc 47 | trimAll "-.") }}
{{- if not ($slurm.image).repository }}{{ fail "set slurmUserProvisioning.image to your Slurm image with our layer" }}{{ end }}
{{- if not (or $slurm.groups $feed.policy) }}{{ fail "slurmUserProvisioning needs its groups, or feed.policy" }}{{ end }}
{{- if .Values.dryRun }}{{ fail "slurmUserProvisioning has no dry run; run `nsscachectl slurm --dry-run` in a Slurm pod" }}{{ end }}
{{- /* What fills the maps' folder, where it is no mount of Secrets. */}}
{{- $fill := list }}
{{- if $feed.enabled }}
{{- $url := printf "http://%s/feed" (include "nsscache.service" (list .Values.prefix "feed")) }}
{{- $fill = list "nsscachectl" "pull" $url "--trust=/run/nsscache/source/feed.key.pub" }}
{{- else if .Values.parts }}
{{- $fill = list "nsscachectl" "watch" "--from=/run/nsscache/source" "--dir=/etc/nsscache" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
spec:
  # Two would undo each other's record.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels:
      {{- include "nsscache.selector" . | nindent 6 }}
      app.kubernetes.io/component: slurm
  template:
    metadata:
      labels:
        {{- include "nsscache.selector" . | nindent 8 }}
        app.kubernetes.io/component: slurm
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # Slurm takes root for an administrator.
      securityContext: { runAsUser: 0, runAsGroup: 0, seccompProfile: { type: RuntimeDefault } }
      {{- range $key, $value := pick .Values "imagePullSecrets" "tolerations" "affinity" "nodeSelector" "priorityClassName" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: slurm
          {{- include "nsscache.containerSettings" (list $slurm.image .Chart) | nindent 10 }}
          command: [nsscachectl, slurm, --follow{{ if $slurm.groups }}, --policy=/run/nsscache/policy{{ end }}]
          readinessProbe: { exec: { command: [nsscachectl, status] }, periodSeconds: 30, timeoutSeconds: 10 }
          volumeMounts:
            - { name: maps, mountPath: /etc/nsscache, readOnly: true }
            - { name: record, mountPath: /var/lib/nsscache }
            - { name: policy, mountPath: /run/nsscache/policy, readOnly: true }
            {{- range $slurm.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- if $fill }}
        - name: maps
          {{- include "nsscache.containerSettings" (list .Values.image .Chart) | nindent 10 }}
          command: {{ ternary (append $fill "--every=1s") $fill (not (not $feed.enabled)) | toJson }}
          volumeMounts:
            - { name: maps, mountPath: /etc/nsscache }
            - { name: source, mountPath: /run/nsscache/source, readOnly: true }
        {{- end }}
        {{- range $slurm.sidecars }}
        - {{ toJson . }}
        {{- end }}
      volumes:
        - { name: record, persistentVolumeClaim: { claimName: {{ $slurm.existingClaim | default $name | quote }} } }
        - name: policy
          projected:
            defaultMode: 292 # 0444
            sources:
              - configMap: { name: {{ $name }} }
        {{- if $fill }}
        - { name: maps, emptyDir: { medium: Memory } }
        {{- end }}
        - name: {{ if $fill }}source{{ else }}maps{{ end }}
          projected:
            defaultMode: 256 # 0400
            sources:
              {{- if $feed.enabled }}
              - configMap: { name: {{ print .Values.prefix "-trust" | quote }} }
              {{- else if .Values.parts }}
              {{- range until (int .Values.parts) }}
              - secret: { name: {{ printf "%s-part-%d" $.Values.prefix . | quote }}, optional: true }
              {{- end }}
              {{- else }}
              {{- range list "passwd" "group" "shadow" }}
              - secret: { name: {{ printf "%s-%s" $.Values.prefix . | quote }}, optional: {{ eq . "shadow" }} }
              {{- end }}
              {{- end }}
        {{- range $slurm.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
data:
  slurm.toml: |
    # From the values of slurmUserProvisioning.
    {{- range $slurm.groups }}
    [[slurm_account]]
    group = {{ toJson . }}
    account = {{ $slurm.defaultSlurmAccount | default "cw-sup" | toJson }}
    adopt = {{ not (not $slurm.adopt) }}
    {{- end }}
{{- if not $slurm.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
  # Without it, nobody knows which limits and rights a locked user is to get back.
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 100Mi } }
{{- end }}
{{- end }}
