"""Prints strict JSON Schemas of the Prometheus Operator's objects that the chart has. `make operator-schemas` runs it.

The models are generated from the operator's own definitions. Their package brings a pytest plugin that does not load,
so this runs in an environment of its own.
"""

import json

from cloudcoil.models.prometheus_operator.v1 import PrometheusRule, ServiceMonitor

schemas = {model.__name__: model.model_json_schema() for model in (PrometheusRule, ServiceMonitor)}
for schema in schemas.values():
    for definition in (schema, *schema["$defs"].values()):
        if "properties" in definition:
            definition["additionalProperties"] = False
print(json.dumps(schemas))
