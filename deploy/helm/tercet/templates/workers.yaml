{{- $worker := dict "root" . "name" (printf "%s-worker" (include "tercet.name" .)) "component" "worker" "own" .Values.worker -}}
{{- $_ := set $worker "args" (list "worker" "--metrics-host" "0.0.0.0" "--metrics-port" "9464") -}}
{{- $_ := set $worker "probes" (include "tercet.metricsProbes" .) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tercet.metadata" $worker | nindent 2 }}
spec:
  serviceName: {{ $worker.name }}
  replicas: {{ .Values.worker.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "tercet.selector" $worker | nindent 6 }}
  template:
    {{- include "tercet.pod" $worker | nindent 4 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tercet.selector" $worker | nindent 14 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        {{- include "tercet.claim" .Values.worker.storage | nindent 8 }}
{{- include "tercet.configMap" $worker }}
---
{{ include "tercet.metricsService" $worker }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tercet.metadata" $worker | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "tercet.selector" $worker | nindent 6 }}
