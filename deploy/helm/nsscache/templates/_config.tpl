{{/* One value of nsscacheConfig as text. Helm reads 2000000 as 2e+06. */}}
{{- define "nsscache.value" -}}
{{- if kindIs "slice" . }}{{ join ", " . }}
{{- else if kindIs "float64" . }}{{ toJson . }}
{{- else if not (kindIs "invalid" .) }}{{ toString . | trim }}
{{- end }}
{{- end }}

{{/* The sections of nsscache.conf as JSON: the site's, with the chart's own keys. */}}
{{- define "nsscache.sections" -}}
{{- $dir := "/var/lib/nsscache" }}
{{- $fixed := dict "files_dir" $dir "timestamp_dir" $dir "lockfile" (print $dir "/lock") "files_cache_filename_suffix" "cache" }}
{{- $sections := dict "default" dict "passwd" dict "group" dict "shadow" dict "sshkey" dict }}
{{- range $name, $given := pick .Values.nsscacheConfig "default" "passwd" "group" "shadow" "sshkey" }}
  {{- $section := get $sections $name }}
  {{- range $key, $value := $given }}
    {{- $text := include "nsscache.value" $value }}
    {{- if and $text (not (hasKey $fixed (lower $key))) }}{{ $_ := set $section (lower $key) $text }}{{ end }}
  {{- end }}
{{- end }}
{{- $default := merge $sections.default $fixed }}

{{- /* So that a job that hangs says why, before its deadline kills it. */}}
{{- if eq .Values.kind "CronJob" }}{{ $_ := merge $default (dict "max_run_seconds" "840") }}{{ end }}

{{- if .Values.openldap.enabled }}
  {{- $_ := merge $default (dict "ldap_uri" (printf "ldap://%s" (include "nsscache.service" (list (include "nsscache.name" .) "ldap"))) "ldap_base" "dc=example,dc=local" "ldap_scope" "sub") }}
{{- end }}

{{- $isScim := eq (get $default "source") "scim" }}
{{- $server := ternary "scim_base_url" "ldap_uri" $isScim }}
{{- if not (or (get $default $server) (get $sections.passwd $server)) }}
  {{- fail (printf "set nsscacheConfig.default.%s, or openldap.enabled to try the chart out" $server) }}
{{- end }}

{{- if not $isScim }}
  {{- if not $default.ldap_filter }}
    {{- $_ := merge $sections.passwd (dict "ldap_filter" "(objectClass=posixAccount)") }}
    {{- $_ := merge $sections.group (dict "ldap_filter" "(objectClass=posixGroup)") }}
  {{- end }}
  {{- /* With passwd's filter and another base, these would be empty. */}}
  {{- range $section := pick $sections "shadow" "sshkey" }}
    {{- if not (or $section.ldap_filter $default.ldap_filter) }}
      {{- $_ := merge $section (pick $sections.passwd "ldap_base" "ldap_scope" "ldap_filter") }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* A file, unlike a variable, follows the Secret when it is rotated. */}}
{{- $secret := ternary "scim_auth_token" "ldap_bind_password" $isScim }}
{{- if and (include "nsscache.credentials" .) (not (get $default $secret)) }}
  {{- $file := ternary "nsscache-scim-auth-token" "nsscache-ldap-password" $isScim }}
  {{- $_ := merge $default (dict (print $secret "_file") (print "/run/nsscache/credentials/" $file)) }}
  {{- range $section := omit $sections "default" }}
    {{- if get $section $secret }}{{ $_ := merge $section (dict (print $secret "_file") "") }}{{ end }}
  {{- end }}
{{- end }}

{{- with .Values.sudoGroups }}
  {{- $allowed := get $sections.group "allow_privileged" | default (get $default "allow_privileged") }}
  {{- $_ := set $sections.group "allow_privileged" (prepend . (replace "%%" "%" $allowed) | compact | join ", " | replace "%" "%%") }}
{{- end }}
{{- toJson $sections }}
{{- end }}

{{- define "nsscache.conf" -}}
{{- range $name, $section := include "nsscache.sections" . | fromJson }}
[{{ eq $name "default" | ternary "DEFAULT" $name }}]
{{- range $key, $text := $section }}
{{ $key }} = {{ replace "\n" "\n  " $text }}
{{- end }}
{{- end }}
{{- end }}

{{/* The kind that holds nsscache.conf: a password that is written into it stays out of a ConfigMap. */}}
{{- define "nsscache.configKind" -}}
{{ include "nsscache.conf" . | regexMatch "(?m)^(ldap_bind_password|scim_auth_token) =" | ternary "Secret" "ConfigMap" }}
{{- end }}
