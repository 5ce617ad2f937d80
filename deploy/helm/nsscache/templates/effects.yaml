{{- /* A value for a part that this release lacks is refused, unless it is empty or as in values.yaml. Renders nothing. */}}
{{- $values := .Values }}
{{- $feed := .Values.feed | default dict }}
{{- $kube := .Values.kube | default dict }}
{{- $resources := dict "requests" (dict "cpu" "50m" "memory" "128Mi") "limits" (dict "memory" "1Gi") }}
{{- $hasSync := ne .Values.kind "None" }}

{{- include "nsscache.needs" (list $feed.enabled "feed.enabled" "feed." (omit $feed "enabled") (dict
      "size" "2Gi" "workers" 2
      "image" (dict "repository" "nginx" "tag" "1.28" "pullPolicy" "IfNotPresent")
      "resources" (dict "requests" (dict "cpu" "50m" "memory" "64Mi")))) }}
{{- include "nsscache.needs" (list (not $feed.existingClaim) "a claim that the chart makes" "feed." (pick $feed "size" "storageClassName") (dict "size" "2Gi")) }}
{{- $ofService := dict
      "replicas" 2
      "service" (dict "type" "ClusterIP" "clusterIP" "" "annotations" dict)
      "resources" (dict "requests" $resources.requests "limits" (dict "memory" "512Mi"))
      "pullResources" (dict "requests" (dict "cpu" "50m" "memory" "256Mi") "limits" (dict "memory" "384Mi")) }}
{{- include "nsscache.needs" (list $kube.mode "kube.mode" "kube." $kube $ofService) }}
{{- include "nsscache.needs" (list ($values.sshCa).enabled "sshCa.enabled" "sshCa." ($values.sshCa | default dict) (merge (dict "validFor" "8h") $ofService)) }}
{{- include "nsscache.needs" (list ($values.slurmUserProvisioning).enabled "slurmUserProvisioning.enabled" "slurmUserProvisioning." ($values.slurmUserProvisioning | default dict) (dict
      "groups" (list "slurm-users") "defaultSlurmAccount" "cw-sup"
      "image" (dict "repository" "" "tag" "" "pullPolicy" "IfNotPresent"))) }}
{{- include "nsscache.needs" (list $values.openldap.enabled "openldap.enabled" "openldap." $values.openldap (dict
      "image" (dict "repository" "nsscache-openldap" "tag" "" "pullPolicy" "IfNotPresent"))) }}
{{- include "nsscache.needs" (list (not $values.openldap.ldif) "the example user, whom openldap.ldif replaces" "openldap." (pick $values.openldap "sshPublicKey") dict) }}
{{- include "nsscache.needs" (list $hasSync "a sync, and kind is None" "" (pick $values "nsscacheConfig" "sudoGroups" "dryRun" "existingSecret" "credentials" "resources" "serviceAccountAnnotations") (dict
      "nsscacheConfig" (dict "default" (dict "source" "ldap" "maps" (list "passwd" "group" "shadow" "sshkey")))
      "credentials" (dict "ldapPassword" "" "scimAuthToken" "" "clientSecret" "")
      "resources" $resources)) }}
{{- include "nsscache.needs" (list (eq $values.kind "Deployment") "kind: Deployment" "" (pick $values "fetchInterval" "maxAge") (dict "fetchInterval" 60)) }}
{{- include "nsscache.needs" (list (eq $values.kind "CronJob") "kind: CronJob" "" (pick $values "cronJobSchedule") (dict "cronJobSchedule" "* * * * *")) }}
{{- include "nsscache.needs" (list (include "nsscache.writesSecrets" .) "a sync that writes Secrets" "" (pick $values "parts") dict) }}
{{- include "nsscache.needs" (list (not $values.existingSecret) "an empty existingSecret" "credentials." $values.credentials dict) }}
{{- include "nsscache.needs" (list false "SUNK's operator; set the keys of nsscacheConfig that it stands for" "" (pick $values "groups" "defaultShell" "overrideHomeDirectory") dict) }}

{{- /* Takes whether a need is met, the need, the values' path, the values, and their defaults. */}}
{{- define "nsscache.needs" }}
{{- $all := . }}
{{- range $key, $value := first . | empty | ternary (index . 3) dict }}
  {{- if and $value (ne (toJson $value) (toJson (get (last $all) $key))) }}
    {{- fail (printf "%s%s has no effect here: it needs %s" (index $all 2) $key (index $all 1)) }}
  {{- end }}
{{- end }}
{{- end }}
