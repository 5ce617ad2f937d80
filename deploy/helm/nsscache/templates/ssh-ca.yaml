{{- if (.Values.sshCa).enabled }}
{{- $own := .Values.sshCa }}
{{- $name := include "nsscache.service" (list (.Release.Name | trunc 47 | trimSuffix "-") "ssh-ca") }}
{{- if not $own.signingKeySecret }}{{ fail "set sshCa.signingKeySecret to a Secret with the key `key`" }}{{ end }}
{{- if not $own.issuers }}{{ fail "set sshCa.issuers to the urls of the issuers whose users get certificates" }}{{ end }}
{{- if include "nsscache.writesSecrets" . }}
{{- fail "this release publishes Secrets to the pods' namespace, where whoever may make a pod could read the signing key; install sshCa in a namespace of its own, with kind: None" }}
{{- end }}
{{- $command := list "nsscache-ssh-ca" "serve" "--signing-key=/run/nsscache/tls/signing-key" (print "--valid-for=" $own.validFor) }}
{{- range $own.issuers }}{{ $command = append $command (print "--issuer=" .) }}{{ end }}
{{- include "nsscache.tokenService" (dict "top" . "values" $own "path" "sshCa" "name" $name "mode" "ssh-ca" "command" $command) }}
{{- end }}
