from collections.abc import Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import click

import anychip
from anychip import hal
from anychip._support.command_line import json_option, print_json, print_table
from anychip.bundles.bundle import with_analysis
from anychip.graphs.quantization.ranges import Quantization

_NAMES_SHOWN = 10


@click.command()
@click.argument("bundle")
@json_option
def command(bundle: str, as_json: bool) -> None:
    """Verify a bundle, and show what it holds. It also shows what an Ascend .om file holds."""
    suffix = Path(bundle).suffix.lower().removeprefix(".")
    if inspector := next(iter(entry_points(group="anychip.inspectors", name=suffix)), None):
        _show_vendor_file(inspector, bundle, as_json)
        return
    loaded = anychip.Bundle.load(bundle)
    manifest = loaded.manifest
    fields = manifest.to_dict()
    quantization = loaded.quantization
    if as_json:
        if loaded.class_names and not loaded.task:  # A task has its own.
            fields["class_names"] = loaded.class_names
        if loaded.tables:
            fields["tables"] = _tables_as_json(loaded)
        if quantization:
            layers = sorted(quantization.float_layers)
            fields["quantization"] = {"bits": quantization.bits, "float_layers": layers}
        print_json(fields)
        return
    print_table(
        [
            ("Format version", fields["format_version"]),
            ("Target", manifest.target),
            *(("Input", f"{spec.name}: {spec}") for spec in manifest.signature.inputs),
            *(("Output", f"{spec.name}: {spec}") for spec in manifest.signature.outputs),
            ("Rows of a batch", with_analysis(loaded).signature.rows or "not known"),
            ("Task", loaded.task or "none"),
            ("Class names", _first_names(loaded.class_names or ["none"])),
            ("Recipe", _pairs(fields["recipe"])),
            *([("Quantisation", _summary(quantization))] if quantization else []),
            ("Options", _pairs(manifest.options)),
            ("Toolchain", _pairs(manifest.toolchain)),
            *(("Note", note) for note in loaded.notes),
            ("Source graph", "kept" if manifest.source else "left out"),
            *(("File", f"{name}, {len(data):,} bytes") for name, data in loaded.files.items()),
        ]
    )
    for table in loaded.tables:
        click.echo()
        hal.print_table(table)


def _show_vendor_file(inspector: EntryPoint, path: str, as_json: bool) -> None:
    try:
        rows, fields = inspector.load()(Path(path).read_bytes())
    except ValueError as error:
        raise anychip.ModelError(f"Cannot read {path}: {error}.") from error
    if as_json:
        print_json(fields)
    else:
        print_table(rows)


def _first_names(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN])
    rest = len(names) - _NAMES_SHOWN
    return f"{shown}, and {rest:,} more, which --json lists" if rest > 0 else shown


def _summary(quantization: Quantization) -> str:
    layers = ", ".join(sorted(quantization.float_layers)) or "none"
    ranges = f"ranges of {len(quantization.ranges)} tensors"
    return f"{quantization.bits} bits, {ranges}; layers in float: {layers}"


def _tables_as_json(bundle: anychip.Bundle) -> dict[str, object]:
    return {
        table.title: [dict(zip(table.columns, row, strict=False)) for row in table.rows]
        for table in bundle.tables
    }


def _pairs(values: Mapping[str, object] | None) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items()) if values else "none"
