{{- if .Values.openldap.enabled }}
{{- $name := print (include "nsscache.name" .) "-ldap" }}
{{- $seed := tpl (.Files.Get "files/seed.ldif") . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
data:
  slapd.conf: {{ .Files.Get "files/slapd.conf" | toJson }}
  seed.ldif: {{ toJson $seed }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nsscache.service" (list (include "nsscache.name" .) "ldap") }}
  {{- include "nsscache.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "nsscache.selector" . | nindent 4 }}
    app.kubernetes.io/component: openldap
  ports:
    - { name: ldap, port: 389, targetPort: ldap }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "nsscache.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nsscache.selector" . | nindent 6 }}
      app.kubernetes.io/component: openldap
  template:
    metadata:
      labels:
        {{- include "nsscache.selector" . | nindent 8 }}
        app.kubernetes.io/component: openldap
      annotations:
        checksum/seed: {{ sha256sum $seed }}
    spec:
      automountServiceAccountToken: false
      {{- include "nsscache.podSettings" . | nindent 6 }}
      containers:
        - name: openldap
          {{- include "nsscache.containerSettings" (list .Values.openldap.image .Chart) | nindent 10 }}
          command: [sh, -ec]
          args:
            # slapd allocates for every descriptor that it may open, and a container may have a billion.
            - |
              ulimit -n 1024
              rm -f /var/lib/ldap/*.mdb
              slapadd -q -f /run/openldap/slapd.conf -l /run/openldap/seed.ldif
              exec slapd -d none -f /run/openldap/slapd.conf -h ldap://0.0.0.0:1389
          ports:
            - { name: ldap, containerPort: 1389 }
          readinessProbe:
            tcpSocket: { port: ldap }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
          volumeMounts:
            - { name: data, mountPath: /var/lib/ldap }
            - { name: config, mountPath: /run/openldap, readOnly: true }
      volumes:
        - { name: data, emptyDir: {} }
        - name: config
          projected:
            sources:
              - configMap: { name: {{ $name }} }
{{- end }}
