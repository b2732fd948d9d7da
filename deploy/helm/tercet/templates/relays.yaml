{{- if .Values.relays -}}
{{- $prefix := printf "%s-relay" (include "tercet.name" .) -}}
{{ include "tercet.metricsService" (dict "root" . "name" $prefix "component" "relay") }}
{{- $keys := dict }}
{{- range $key, $values := .Values.relays }}
{{- $own := mergeOverwrite (dict "resources" (deepCopy $.Values.relayResources)) (deepCopy $values) }}
{{- $id := dig "settings" "relay" $own.topic $own }}
{{- if hasKey $keys $id }}
{{- fail (printf "the relays %s and %s would take over from each other: give each its own settings.relay" (get $keys $id) $key) }}
{{- end }}
{{- $_ := set $keys $id $key }}
{{- $relay := dict "root" $ "name" (printf "%s-%s" $prefix $key) "component" "relay" "own" $own }}
{{- $_ := set $relay "args" (list "ingest" $own.topic "--metrics-host" "0.0.0.0" "--metrics-port" "9464") }}
{{- $_ := set $relay "probes" (include "tercet.metricsProbes" $) }}
{{- $_ := set $relay "volumes" (list (dict "name" "data" "emptyDir" dict)) }}
---
{{ include "tercet.deployment" $relay }}
{{- end }}
{{- end }}
