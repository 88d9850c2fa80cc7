"""The argument parser of `gait-jax`."""

import argparse
from collections.abc import Callable

import gait_jax
from gait_jax.cli import commands, evaluation, importing, recognition
from gait_jax.cli.analysis_parser import add_analysis_commands
from gait_jax.cli.arguments import (
    AddCommand,
    StoreOnce,
    add_config_arguments,
    parse_counts,
    parse_path,
    require_nonempty,
)

_MODEL_HELP = "walkers, a workdir, or an exported or imported .safetensors file"


def _add_training_commands(add_command: AddCommand) -> None:
    run = add_command("run", commands.run_experiment)
    scale = add_command("scale", commands.measure_scaling)
    for command in (run, scale):
        add_config_arguments(command)
        hosts = command.add_argument_group("multi-host execution: each host runs this command")
        hosts.add_argument("--hosts", type=int, default=1, metavar="N", help="host count")
        hosts.add_argument("--host-index", type=int, default=0, metavar="I", help="zero-based")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="a free port on host 0")

    run.add_argument("--data", metavar="DIR", help="default: $GAIT_DATA/<dataset>")
    run.add_argument("--workdir", metavar="DIR", help="default: runs/<config>")

    scale.add_argument(
        "--devices", type=parse_counts, metavar="1,2,4", help="default: powers of two"
    )
    scale.add_argument(
        "--batches", type=parse_counts, metavar="32,64", help="default: half to twice the config's"
    )
    scale.add_argument("--out", metavar="DIR", help="default: runs/scale_<config>")
    scale.add_argument("--seconds", type=float, default=2, help="per point; default: %(default)s")
    scale.add_argument("--trace", action="store_true", help="save a profiler trace")


def _add_experiment_commands(add_command: AddCommand) -> None:
    add_command("configs", commands.list_configs)

    evaluate = add_command("evaluate", evaluation.evaluate_model)
    evaluate.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    evaluate.add_argument("--dataset", metavar="NAME", help="default: the model's dataset")
    evaluate.add_argument("--data", metavar="DIR", help="the dataset directory")
    evaluate.add_argument("--rerank", action="store_true", help="k-reciprocal re-ranking")

    translate = add_command("translate", commands.translate_inputs)
    translate.add_argument("workdir", type=parse_path, metavar="WORKDIR")
    translate.add_argument(
        "inputs",
        nargs="+",
        type=parse_path,
        metavar="INPUT",
        help="masks, a GEI, a pickle or a crop",
    )
    translate.add_argument("--out", type=parse_path, required=True, metavar="PNG")


def _add_recognition_commands(add_command: AddCommand) -> None:
    silhouettes = add_command("silhouettes", recognition.extract_silhouettes)
    silhouettes.add_argument("videos", nargs="+", type=parse_path, metavar="VIDEO")
    silhouettes.add_argument("--out", type=parse_path, required=True, metavar="DIR")

    embed = add_command("embed", recognition.embed_inputs)
    enroll = add_command("enroll", recognition.enroll_identity)
    identify = add_command("identify", recognition.identify_probes)
    people = add_command("people", recognition.list_identities)
    forget = add_command("forget", recognition.forget_identity)
    calibrate = add_command("calibrate", recognition.calibrate_gallery)
    export = add_command("export", recognition.export_model)
    for command in (embed, export):
        command.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    for command in (enroll, identify, people, forget, calibrate):
        command.add_argument("gallery_path", type=parse_path, metavar="GALLERY")
    for command in (embed, enroll, identify):
        input_help = "a video, a directory, a GEI, an OpenGait pickle, or a person crop"
        command.add_argument("inputs", nargs="+", type=parse_path, metavar="INPUT", help=input_help)
    for command in (identify, people):
        command.add_argument("--json", dest="as_json", action="store_true", help="print JSON")

    embed.add_argument("--out", type=parse_path, required=True, metavar="FEATURES.npz")
    enroll.add_argument("--model", help=f"{_MODEL_HELP}; default: the gallery's model")
    enroll.add_argument("--name", type=str, required=True)
    identify.add_argument(
        "--false-accepts",
        type=float,
        default=0.01,
        metavar="RATE",
        help="the target false accept rate of impostors; default: %(default)s",
    )
    identify.add_argument(
        "--top", type=int, default=5, help="candidate count; default: %(default)s"
    )
    identify.add_argument("--report", type=parse_path, metavar="HTML", help="write an HTML report")
    forget.add_argument("name", type=str, metavar="NAME")
    export.add_argument(
        "--out",
        type=parse_path,
        required=True,
        metavar="FILE",
        help=".jax requires only JAX to run; .safetensors loads as a MODEL",
    )


def _add_import_command(add_command: AddCommand) -> None:
    command = add_command("import", importing.import_model)
    command.add_argument(
        "checkpoint", type=parse_path, metavar="CHECKPOINT", help="a .pt, .pth or .safetensors file"
    )
    add_config_arguments(command)
    command.add_argument("--out", type=parse_path, required=True, metavar="MODEL.safetensors")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gait-jax", description=gait_jax.__doc__, allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=gait_jax.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, handler: Callable[..., None]) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(
            name, help=handler.__doc__, description=handler.__doc__, allow_abbrev=False
        )
        subparser.register("action", None, StoreOnce)
        subparser.register("type", None, require_nonempty)
        subparser.set_defaults(command=handler)
        return subparser

    _add_training_commands(add_command)
    _add_experiment_commands(add_command)
    add_analysis_commands(add_command)
    _add_recognition_commands(add_command)
    _add_import_command(add_command)
    return parser
