"""Checks dashboards against the types that Grafana generates from its schemas.

The SDK's own reader takes any value and drops unknown keys, so this walks its type hints.
It prints each fault, and exits 1 if there is one.
"""

import enum
import functools
import inspect
import json
import re
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path

from grafana_foundation_sdk.cog import variants
from grafana_foundation_sdk.models import common, dashboard, prometheus, stat, table, timeseries

# Each kind of panel's options, and the custom settings of its fields.
PANELS: dict[str, tuple[type, type | None]] = {
    "stat": (stat.Options, None),
    "table": (table.Options, common.TableFieldOptions),
    "timeseries": (timeseries.Options, common.GraphFieldConfig),
}
# The Prometheus data source reads these from an annotation. The core schema leaves them out.
ANNOTATION_KEYS = {"useValueForTime": bool, "titleFormat": str, "textFormat": str}


@functools.cache
def fields(model: type) -> dict[str, object]:
    """The type of each JSON key. Only `to_json` says which attribute a key is."""
    hints = typing.get_type_hints(model)
    pairs = re.findall(r'"(\w+)"(?::|\] =) self\.(\w+)', inspect.getsource(vars(model)["to_json"]))
    found = {key: hints[attribute] for key, attribute in pairs}
    return found | ANNOTATION_KEYS if model is dashboard.AnnotationQuery else found


def faults(value: object, hint: object, place: str) -> Iterator[str]:
    """Each way in which `value` is not of the type `hint`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    hint = prometheus.Dataquery if hint is variants.Dataquery else hint
    if origin in (typing.Union, types.UnionType):
        tries = (list(faults(value, one, place)) for one in arguments)
        # The alternative that got furthest is the one that was meant.
        yield from min(tries, key=lambda found: (any(f"{place}: " in f for f in found), len(found)))
    elif origin is list and isinstance(value, list):
        for index, item in enumerate(value):
            yield from faults(item, arguments[0], f"{place}[{index}]")
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            yield from faults(item, arguments[1], f"{place}.{key}")
    elif isinstance(hint, type) and hasattr(hint, "to_json") and isinstance(value, dict):
        yield from object_faults(value, hint, place)
    elif not fits(value, hint):
        yield f"{place}: {value!r} is not {hint}"


def fits(value: object, hint: object) -> bool:
    if typing.get_origin(hint) is typing.Literal:
        return value in typing.get_args(hint)
    if isinstance(hint, enum.EnumMeta):
        return value in hint.__members__.values()
    return hint is object or type(value) is hint or (hint is float and type(value) is int)


def object_faults(value: dict[str, typing.Any], model: type, place: str) -> Iterator[str]:
    known = fields(model)
    for key, item in value.items():
        if key in known:
            yield from faults(item, known[key], f"{place}.{key}")
        else:
            yield f"{place}.{key}: {model.__name__} has no such key"


def panel_faults(panel: dict[str, typing.Any], place: str) -> Iterator[str]:
    """The core schema takes anything as a panel's options, its custom settings and overrides."""
    if panel["type"] not in PANELS:
        yield f"{place}.type: {panel['type']!r} is not one of {list(PANELS)}"
        return
    options, custom = PANELS[panel["type"]]
    yield from faults(panel["options"], options, f"{place}.options")
    settings = [panel["fieldConfig"]["defaults"]]
    for override in panel["fieldConfig"]["overrides"]:
        for change in override["properties"]:
            outer, _, inner = change["id"].partition(".")
            settings.append({outer: {inner: change["value"]} if inner else change["value"]})
    for setting in settings:
        yield from faults(setting, dashboard.FieldConfig, f"{place}.fieldConfig")
        if "custom" in setting:
            yield from faults(setting["custom"], custom, f"{place}.fieldConfig.custom")


def dashboard_faults(path: Path) -> Iterator[str]:
    board = json.loads(path.read_text())
    yield from faults(board, dashboard.Dashboard, path.name)
    for index, panel in enumerate(board["panels"]):
        if panel["type"] != "row":
            yield from panel_faults(panel, f"{path.name}.panels[{index}]")


def main() -> int:
    found = [fault for name in sys.argv[1:] for fault in dashboard_faults(Path(name))]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
