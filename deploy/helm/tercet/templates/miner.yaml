{{- if .Values.miner.enabled -}}
{{- $name := printf "%s-miner" (include "tercet.name" .) -}}
{{- $ranks := .Values.miner.ranks | int | toString -}}
{{- $own := mergeOverwrite (dict "resources" (dict "requests" (dict "cpu" $ranks))) (deepCopy .Values.miner) -}}
{{- $miner := dict "root" . "name" $name "component" "miner" "own" $own -}}
{{- $_ := set $miner "args" (list "mine" "--every" $own.every "--publish" "--ranks" $ranks) -}}
{{- $data := dict "name" "data" "persistentVolumeClaim" (dict "claimName" $name) -}}
{{- /* The ranks talk through shared memory. */ -}}
{{- $shm := dict "name" "shm" "emptyDir" (dict "medium" "Memory" "sizeLimit" "512Mi") -}}
{{- $_ := set $miner "volumes" (list $data $shm) -}}
{{- $_ := set $miner "volumeMounts" (list (dict "name" "shm" "mountPath" "/dev/shm")) -}}
# The miner has no port, and so no probes. The workers export its health.
{{ include "tercet.deployment" $miner }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tercet.metadata" $miner | nindent 2 }}
spec:
  {{- include "tercet.claim" $own.storage | nindent 2 }}
{{- end }}
