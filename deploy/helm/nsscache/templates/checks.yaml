{{- /* What the API server asks of a pod and a schema cannot: values that have to agree. Renders nothing. */}}
{{- range $file := list "deployment" "cronjob" "kube" "ssh-ca" "slurm" }}
{{- range include (printf "%s/%s.yaml" $.Template.BasePath $file) $ | splitList "\n---" }}
{{- $spec := (fromYaml .).spec | default dict }}
{{- with (($spec.jobTemplate).spec | default $spec).template }}
  {{- $volumes := list }}
  {{- range .spec.volumes }}
    {{- if has .name $volumes }}{{ fail (printf "extraVolumes: the pod already has a volume named %s" .name) }}{{ end }}
    {{- $volumes = append $volumes .name }}
  {{- end }}
  {{- range .spec.containers }}
    {{- $paths := list }}
    {{- range .volumeMounts }}
      {{- if not (has .name $volumes) }}{{ fail (printf "extraVolumeMounts: no volume is named %s" .name) }}{{ end }}
      {{- if has .mountPath $paths }}{{ fail (printf "extraVolumeMounts: %s is mounted twice" .mountPath) }}{{ end }}
      {{- $paths = append $paths .mountPath }}
    {{- end }}
    {{- $container := . }}
    {{- range $resource, $limit := (.resources).limits }}
      {{- $request := get ($container.resources.requests | default dict) $resource | default 0 }}
      {{- if gt (include "nsscache.amount" $request | float64) (include "nsscache.amount" $limit | float64) }}
        {{- fail (printf "the container %s requests %v of %s, over its limit of %v" $container.name $request $resource $limit) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "nsscache.amount" }}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 "Ei" 0x1p60 }}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) }}
{{- mulf (toString . | trimSuffix $unit | float64) (get $units $unit) }}
{{- end }}
