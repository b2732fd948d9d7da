{{- $monitoring := dict "root" . "name" (include "tercet.name" .) "component" "monitoring" -}}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tercet.metadata" $monitoring | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
      app.kubernetes.io/part-of: tercet
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings:
        # The rules and the dashboard take a job whose name starts with "tercet" for one app.
        - {action: replace, targetLabel: job, replacement: "tercet/{{ .Release.Namespace }}/{{ .Release.Name }}"}
        - action: replace
          sourceLabels: [__meta_kubernetes_service_label_app_kubernetes_io_component]
          targetLabel: role
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tercet.metadata" $monitoring | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yml" | replace "http://127.0.0.1:8050" (trimSuffix "/" .Values.ui.url) | nindent 2 }}
{{- end }}
