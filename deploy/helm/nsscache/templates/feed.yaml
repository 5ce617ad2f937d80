{{- if (.Values.feed).enabled }}
{{- if ne .Values.kind "Deployment" }}{{ fail "feed.enabled needs kind: Deployment" }}{{ end }}
{{- if not .Values.feed.signKeySecret }}{{ fail "set feed.signKeySecret to a Secret with the key feed.key" }}{{ end }}
{{- $name := include "nsscache.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nsscache.service" (list .Values.prefix "feed") }}
  {{- include "nsscache.metadata" . | nindent 2 }}
spec:
  # While the directory is down the sync is not ready, and new pods still need the last generation.
  publishNotReadyAddresses: true
  selector:
    {{- include "nsscache.selector" . | nindent 4 }}
    app.kubernetes.io/component: sync
  ports: [{ name: http, port: 80, targetPort: feed }]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-nginx
  {{- include "nsscache.metadata" . | nindent 2 }}
data:
  nginx.conf: |
    daemon off;
    pid /run/nginx/pid;
    worker_processes {{ int .Values.feed.workers }};
    worker_rlimit_nofile 40000;
    # Each pod keeps one open.
    events { worker_connections 32768; }
    http {
        {{- range list "client_body" "proxy" "fastcgi" "uwsgi" "scgi" }}
        {{ . }}_temp_path /run/nginx/{{ . }};
        {{- end }}
        # For `nsscachectl fleet`.
        log_format fleet '$msec $status $remote_addr $http_nsscache_node';
        access_log /dev/stdout fleet if=$http_nsscache_news;
        sendfile on;
        keepalive_requests 100000;
        server {
            listen 8080;
            root /run/nsscache;
            location = /feed/manifest { add_header Cache-Control no-cache; }
            location /feed/files/ { }
            location / { return 404; }
        }
    }
{{- if .Values.feed.policy }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policy
  {{- include "nsscache.metadata" . | nindent 2 }}
data: {{ toJson .Values.feed.policy }}
{{- end }}
{{- if not .Values.feed.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
  # Running pods refuse any other feed than the one that they have had.
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: {{ .Values.feed.size | quote }} } }
  {{- with .Values.feed.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
