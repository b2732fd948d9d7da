"""Generates the reference pages and schemas from the code, into the given folder. `make docs` runs it."""

# ruff: noqa: E402

import json
import sys
from importlib.metadata import version
from inspect import getmodule
from pathlib import Path

import yaml
from prometheus_client.metrics import MetricWrapperBase
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

# Reading the fields' docstrings is slow, so only the reference does. This must come before the schemas are imported.
BaseModel.model_config["use_attribute_docstrings"] = True

from tercet.schemas import control
from tercet.schemas.backtest import Findings
from tercet.schemas.export import ExportManifest
from tercet.schemas.library import Library
from tercet.schemas.records import Bar, Event, KnownValues, Outcome, Record
from tercet.schemas.settings.base import flag
from tercet.schemas.settings.uses import ADVANCED, GROUPS, SETTINGS, TITLES
from tercet.schemas.status import AppStatus
from tercet.schemas.tasks import TASKS
from tercet.schemas.ticks import MAX_ARRAY_TICKS, MAX_REJECT_BYTES, REJECTS_VERSION, KnownTick, RejectReason, Tick
from tercet.schemas.topics import TOPIC_SETTINGS
from tercet.schemas.watches import Watch
from tercet.streams.ingest import metrics as relay_metrics
from tercet.streams.worker import metrics

NOTICE = "Generated from the code by `make docs`."
ADVANCED_NOTE = (
    "You should not need these, and no help lists them. They are parameters of [the method](../method.md), for "
    "experiments, or Tercet sets them by itself."
)
CONTROL = [model for model in Record.__subclasses__() if getmodule(model) is control] + [Watch]
JSON_SCHEMAS = {
    "ticks": Tick | KnownTick | list[Tick | KnownTick],
    **{spec.load("record").__name__.lower(): spec.load("record") for spec in TASKS.values()},
    "outcome": Outcome,
    "bar": Bar,
    "event": Event,
    "known": KnownValues,
    "library": Library,
    "findings": Findings,
    "status": AppStatus,
    "export": ExportManifest,
} | {f"control-{model.__name__.lower()}": model for model in CONTROL}


def json_schema(model):
    """Returns the JSON Schema of a model, as text."""
    schema = {"$schema": GenerateJsonSchema.schema_dialect, "$comment": NOTICE} | TypeAdapter(model).json_schema()
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n"


def asyncapi():
    """Returns the AsyncAPI document of all the topics, as YAML."""
    models = [
        Tick,
        KnownTick,
        *(spec.load("record") for spec in TASKS.values()),
        Outcome,
        Bar,
        Event,
        KnownValues,
        *CONTROL,
    ]
    _, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    channels = {}
    operations = {}
    for topic in TOPIC_SETTINGS:
        actions, description, messages = topics()[topic]
        channels[topic] = {
            "address": "{app}." + topic,
            "description": description,
            "parameters": {"app": {"default": SETTINGS["app"].default, "description": SETTINGS["app"].description}},
            "messages": messages,
            "x-topic-settings": TOPIC_SETTINGS[topic],
        }
        for action in actions:
            operations[action + topic.title()] = {"action": action, "channel": {"$ref": f"#/channels/{topic}"}}
    document = {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Tercet",
            "version": version("tercet"),
            "description": "Operations are Tercet's own. It writes in transactions, so readers must set "
            f"`isolation.level=read_committed`. {NOTICE}",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": SETTINGS["broker"].default, "protocol": "kafka"}},
        "channels": channels,
        "operations": operations,
        "components": {"schemas": definitions["$defs"]},
    }
    plain = json.loads(json.dumps(document))  # or YAML writes a shared object as an alias
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=120)


def topics():
    """Returns each topic's AsyncAPI actions, its description and its messages."""
    ticks = {
        "type": "array",
        "items": {"anyOf": [schema_ref(Tick), schema_ref(KnownTick)]},
        "maxItems": MAX_ARRAY_TICKS,
    }
    headers = {
        "version": {"type": "string", "const": str(REJECTS_VERSION)},
        "reason": {"type": "string", "enum": list(RejectReason)},
        "detail": {"type": "string", "description": "What was wrong, in words."},
        "source": {"type": "string", "description": "Where the tick was, as topic/partition/offset."},
    }
    reject = binary_message(f"The tick's first {MAX_REJECT_BYTES >> 10} KiB.")
    reject["headers"] = {"type": "object", "properties": headers, "required": list(headers)}
    chunk = binary_message(f"Up to {control.CHUNK_BYTES >> 10} KiB of a library's file.")
    records = {model.__name__: {"payload": schema_ref(model)} for model in CONTROL}
    return {
        "ticks": (["receive"], "The input.", series_messages(Tick, KnownTick) | {"Ticks": keyed_message(ticks)}),
        **{name: (["send"], spec.topic_help, series_messages(spec.load("record"))) for name, spec in TASKS.items()},
        "outcomes": (["send"], "What followed each call.", series_messages(Outcome)),
        "bars": (["send", "receive"], "The history that the miner reads.", series_messages(Bar, Event, KnownValues)),
        "rejects": (["send"], "Ticks that could not be used, under their own keys.", {"Reject": reject}),
        "libraries": (["send", "receive"], control.__doc__, records | {"Chunk": chunk}),
        "changes": (
            ["send", "receive"],
            "The notices that delete or reset series. One counts once the libraries topic has its key too.",
            {"SeriesChange": records["SeriesChange"]},
        ),
        "state": (
            ["send", "receive"],
            "The workers' changelog.",
            {"State": binary_message("Internal. Do not read it.")},
        ),
        "relays": (
            ["send", "receive"],
            "How far each relay has got in its source.",
            {"Position": binary_message("Internal. `tercet status` shows it.")},
        ),
    }


def schema_ref(model):
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def keyed_message(payload):
    return {"payload": payload, "bindings": {"kafka": {"key": {"type": "string", "description": "The series."}}}}


def series_messages(*models):
    return {model.__name__: keyed_message(schema_ref(model)) for model in models}


def binary_message(description):
    payload = {"type": "string", "format": "binary"}
    return {"description": description, "contentType": "application/octet-stream", "payload": payload}


def settings_page():
    """Returns the page of settings, with a table for each group."""
    page = f"# Settings\n\n{NOTICE} A setting comes from its flag, else its variable, else `tercet.toml`, where\n"
    page += "`--data-dir` is `data_dir`. A command's `--help` shows its main flags, and `--help-all` the rest.\n"
    sections = [
        (TITLES[names[0]], group.__doc__, names)
        for group in GROUPS
        if (names := [name for name in group.model_fields if name not in ADVANCED])
    ]
    sections.append(("Advanced", ADVANCED_NOTE, ADVANCED))
    for title, note, names in sections:
        page += f"\n## {title}\n\n" + (f"{note}\n\n" if note else "")
        page += table(["flag", "variable", "default", "meaning"], map(setting_row, names))
    return page


def setting_row(name):
    field = SETTINGS[name]
    if field.is_required():
        default = "required"
    elif field.default in (None, (), {}):
        default = ""
    else:
        default = f"`{field.default}`"
    if field.json_schema_extra == {"toml_only": True}:
        return f"`{name}`, in `tercet.toml` only", "", default, field.description
    return f"`{flag(name)}`", f"`TERCET_{name.upper()}`", default, field.description


def metrics_page():
    """Returns the page of the worker's and the relay's metrics."""
    page = f"# Metrics\n\n{NOTICE} A worker or a relay serves its own at `/metrics` on its `--metrics-port`.\n"
    kinds = (MetricWrapperBase, metrics.BatchHistogram)
    for title, module, others in (("Workers", metrics, metrics.TASK_COUNTERS), ("Relays", relay_metrics, [])):
        instruments = [metric for metric in vars(module).values() if isinstance(metric, kinds)]
        rows = map(metric_row, dict.fromkeys([*instruments, *others]))
        page += f"\n## {title}\n\n" + table(["metric", "type", "labels", "meaning"], rows)
    return page


def metric_row(metric):
    [family] = metric.collect()
    labels = []
    for label in getattr(metric, "_labelnames", ()):  # a label that has no values yet is in no sample
        values = ", ".join(dict.fromkeys(f"`{sample.labels[label]}`" for sample in family.samples))
        labels.append(f"`{label}`" + (f": {values}" if values else ""))
    return (
        f"`{family.name}{'_total' * (family.type == 'counter')}`",
        family.type,
        "; ".join(labels),
        family.documentation,
    )


def table(heading, rows):
    """Returns a Markdown table."""
    lines = (" | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in rows)
    return "".join(f"| {line} |\n" for line in (" | ".join(heading), " | ".join(["---"] * len(heading)), *lines))


def main(folder):
    files = {f"{name}.schema.json": json_schema(model) for name, model in JSON_SCHEMAS.items()}
    files |= {"asyncapi.yaml": asyncapi(), "settings.md": settings_page(), "metrics.md": metrics_page()}
    folder.mkdir(exist_ok=True)
    for outdated in folder.glob("*.schema.json"):
        outdated.unlink()
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
