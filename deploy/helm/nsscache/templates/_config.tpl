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
{{- /* SUNK's values name the folder in which its pods get the maps. */}}
{{- $alike := dict "files_dir" "/etc/nsscache" "lockfile" "/var/run/nsscache" }}
{{- $sections := dict "default" dict "passwd" dict "group" dict "shadow" dict "sshkey" dict }}
{{- range $name, $given := .Values.nsscacheConfig }}
  {{- $section := dict }}
  {{- $_ := set $sections $name $section }}
  {{- range $key, $value := $given }}
    {{- $key = lower $key }}
    {{- $text := include "nsscache.value" $value }}
    {{- if and $text (not (hasKey $fixed $key)) }}{{ $_ := set $section $key $text }}
    {{- else if and $text (ne $text (get $fixed $key)) (ne $text (get $alike $key)) }}
      {{- fail (printf "nsscacheConfig.%s.%s has no effect, since the chart chooses that; remove it" $name $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $default := merge $sections.default $fixed }}

{{- /* So that a job that hangs says why, before its deadline kills it. */}}
{{- if eq .Values.kind "CronJob" }}{{ $_ := merge $default (dict "max_run_seconds" "840") }}{{ end }}

{{- if .Values.openldap.enabled }}
  {{- $_ := merge $default (dict "ldap_uri" (printf "ldap://%s" (include "nsscache.service" (list (include "nsscache.name" .) "ldap"))) "ldap_base" "dc=example,dc=local" "ldap_scope" "sub") }}
{{- end }}

{{- /* Each map's settings, as the sync sees them. */}}
{{- $maps := regexFindAll "[a-z]+" (get $sections.passwd "maps" | default (get $default "maps")) -1 }}
{{- $whole := dict }}
{{- range $map := $maps }}
  {{- $_ := set $whole $map (merge dict (get $sections $map | default dict) (eq $map "host" | ternary $sections.passwd dict) $default) }}
  {{- if and (has $map (list "automount" "sudoers" "subuid" "subgid")) (not (or ($.Values.feed).enabled $.Values.parts)) }}
    {{- fail (printf "the map %s needs the pods' sidecar; set feed.enabled or parts" $map) }}
  {{- end }}
{{- end }}

{{- $servers := dict "ldap" "ldap_uri" "scim" "scim_base_url" "entra" "entra_tenant" "s3" "s3_bucket" "gcs" "gcs_bucket" }}
{{- range $map, $settings := omit $whole "subuid" "subgid" }}
  {{- with get $servers (get $settings "source") }}
    {{- if not (get $settings .) }}{{ fail (printf "set nsscacheConfig.default.%s for the map %s, or openldap.enabled to try the chart out" . $map) }}{{ end }}
  {{- end }}
{{- end }}

{{- range $map, $class := dict "passwd" "posixAccount" "group" "posixGroup" "netgroup" "nisNetgroup" }}
  {{- $settings := get $whole $map | default (eq $map "passwd" | ternary (merge dict $sections.passwd $default) dict) }}
  {{- if and (eq (get $settings "source") "ldap") (not $settings.ldap_filter) }}
    {{- $_ := set $sections $map (merge (dict "ldap_filter" (printf "(objectClass=%s)" $class)) (get $sections $map | default dict)) }}
  {{- end }}
{{- end }}
{{- /* With passwd's filter and another base, these would be empty. */}}
{{- range $map, $settings := pick $whole "shadow" "sshkey" }}
  {{- if and (eq (get $settings "source") "ldap") (not $settings.ldap_filter) }}
    {{- $_ := merge (get $sections $map) (pick $sections.passwd "ldap_base" "ldap_scope" "ldap_filter") (dict "ldap_filter" "(objectClass=posixAccount)") }}
  {{- end }}
{{- end }}

{{- /* A file, unlike a variable, follows the Secret when it is rotated. */}}
{{- $client := dict "source" "scim" "needs" "scim_token_url" }}
{{- range $whole }}{{ if eq (get . "source") "entra" }}{{ $client = dict "source" "entra" "needs" "entra_client_id" }}{{ end }}{{ end }}
{{- range list (list "clientSecret" $client.source $client.needs (print $client.source "_client_secret") "nsscache-client-secret") (list "ldapPassword" "ldap" "ldap_bind_dn" "ldap_bind_password" "nsscache-ldap-password") (list "scimAuthToken" "scim" "scim_base_url" "scim_auth_token" "nsscache-scim-auth-token") }}
  {{- $value := index . 0 }}{{ $source := index . 1 }}{{ $needs := index . 2 }}{{ $secret := index . 3 }}
  {{- $file := print $secret "_file" }}
  {{- $isNeeded := false }}
  {{- range $settings := $whole }}
    {{- $isNeeded = or $isNeeded (and (eq (get $settings "source") $source) (get $settings $needs) (not (or (get $settings $secret) (get $settings $file) (and (eq $value "scimAuthToken") $settings.scim_token_url)))) }}
  {{- end }}
  {{- if and $isNeeded (include "nsscache.credentials" $) }}
    {{- range $section := omit $sections "default" }}
      {{- if get $section $secret }}{{ $_ := merge $section (dict $file "") }}{{ end }}
    {{- end }}
    {{- $_ := set $default $file (print "/run/nsscache/credentials/" (index . 4)) }}
  {{- else if get $.Values.credentials $value }}
    {{- fail (printf "credentials.%s has no effect: no map has source = %s and %s, without a %s of its own" $value $source $needs $secret) }}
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
{{ include "nsscache.conf" . | regexMatch "(?m)^(ldap_bind_password|scim_auth_token|(scim|entra)_client_secret|consul_token) =|://[^/\\s]*:[^/\\s]*@" | ternary "Secret" "ConfigMap" }}
{{- end }}
