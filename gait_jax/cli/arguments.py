"""Argument types and options that several commands share."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

AddCommand = Callable[[str, Callable[..., None]], argparse.ArgumentParser]


class StoreOnce(argparse.Action):
    """Rejects a repeated option, of which argparse would keep only the last value."""

    is_set = False

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        if self.is_set:
            raise argparse.ArgumentError(self, "given more than once")
        self.is_set = True
        setattr(namespace, self.dest, values)


def require_nonempty(text: str) -> str:
    """An unset shell variable would otherwise select the default or the current directory."""
    if not text:
        raise argparse.ArgumentTypeError("the value is empty")
    return text


def parse_path(text: str) -> Path:
    return Path(os.path.expanduser(require_nonempty(text)))


def parse_counts(text: str) -> list[int]:
    if not all(part.strip().isdecimal() and int(part) for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"'{text}' must be positive integers, such as 1,2,4")
    return [int(part) for part in text.split(",")]


def add_config_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--config", required=True, help="a shipped config's name, or a YAML file")
    command.add_argument(
        "--set",
        dest="assignments",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override config keys, as in train.steps=100",
    )
