{{/* The start of every object's name. */}}
{{- define "tercet.name" -}}
{{- $name := ternary .Release.Name (printf "tercet-%s" .Release.Name) (contains "tercet" .Release.Name) -}}
{{- if gt (len $name) 36 }}{{ fail "give the release a shorter name: with `tercet-`, at most 36 characters" }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* The templates below take `root`, `name` and `component`. Those of a pod also take `own`: its part of the values. */}}

{{- define "tercet.selector" -}}
app.kubernetes.io/name: {{ .name }}
{{- end }}

{{- define "tercet.labels" -}}
{{ include "tercet.selector" . }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
app.kubernetes.io/part-of: tercet
{{- end }}

{{- define "tercet.metadata" -}}
name: {{ .name }}
labels:
  {{- include "tercet.labels" . | nindent 2 }}
{{- end }}

{{/* A pod's tercet.toml, or nothing. Helm reads every number as a float, so whole ones lose their `.0`. */}}
{{- define "tercet.toml" -}}
{{- with mergeOverwrite (deepCopy (.root.Values.settings | default dict)) (deepCopy (.own.settings | default dict)) -}}
{{- regexReplaceAll `(?m)( = -?\d+)\.0$` (toToml .) "${1}" | trim -}}
{{- end -}}
{{- end }}

{{- define "tercet.configMap" -}}
{{- with include "tercet.toml" . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tercet.metadata" $ | nindent 2 }}
data:
  tercet.toml: |
    {{- . | nindent 4 }}
{{- end }}
{{- end }}

{{/* Headless, so that its name gives Prometheus every pod's address. */}}
{{- define "tercet.metricsService" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tercet.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
    app.kubernetes.io/component: {{ .component }}
    app.kubernetes.io/part-of: tercet
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
{{- end }}

{{- define "tercet.metricsProbes" -}}
ports:
  - {name: metrics, containerPort: 9464}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6 # longer than a stalled process takes to exit by itself, and say why
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  timeoutSeconds: 5
{{- end }}

{{/* Takes a `storage` of the values. */}}
{{- define "tercet.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .className }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests: {storage: {{ .size | quote }}}
{{- end }}
