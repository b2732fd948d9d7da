{{- if .Values.ui.enabled -}}
{{- $ui := dict "root" . "name" (printf "%s-ui" (include "tercet.name" .)) "component" "ui" "own" .Values.ui -}}
{{- $_ := set $ui "args" (list "ui" "--host" "0.0.0.0" "--port" "8050" "--url" .Values.ui.url) -}}
{{- $token := dict "secretKeyRef" (dict "name" .Values.ui.tokenSecret "key" "token") -}}
{{- $_ := set $ui "env" (list (dict "name" "TERCET_UI_TOKEN" "valueFrom" $token)) -}}
{{- $_ := set $ui "probes" (include "tercet.uiProbes" .) -}}
{{- $_ := set $ui "volumes" (list (dict "name" "data" "emptyDir" dict)) -}}
{{ include "tercet.deployment" $ui }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tercet.metadata" $ui | nindent 2 }}
spec:
  selector:
    {{- include "tercet.selector" $ui | nindent 4 }}
  ports:
    - {name: http, port: 8050, targetPort: http}
{{- end }}

{{- define "tercet.uiProbes" -}}
ports:
  - {name: http, containerPort: 8050}
readinessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
{{- end }}
