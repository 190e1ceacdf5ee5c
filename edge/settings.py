"""The base of every configuration table, and the value types that they share."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Settings(BaseModel):
    """A table of the configuration file. Unknown keys are mistakes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def beside_config(path: Path, info: ValidationInfo) -> Path:
    """Anchor a relative path at the configuration file, since systemd starts us in `/`."""
    if "\0" in str(path):
        raise ValueError("expected a path without a NUL character")
    try:
        return (info.context or {}).get("folder", Path()) / path.expanduser()
    except RuntimeError as error:
        raise ValueError("expected a known user after ~") from error


def _printable(name: str) -> str:
    if not name.strip() or len(name) > 64 or not name.isprintable():
        raise ValueError("expected a name of 1 to 64 printable characters")
    return name


ConfigPath = Annotated[Path, AfterValidator(beside_config)]
Name = Annotated[str, AfterValidator(_printable)]
