"""Gives a compiled model its eager self for a reference, if it has no other."""

from tensorfuzz_core.config.comparing import is_copy
from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.host.presets import Preset


def with_eager_self(config: Config, assembler: Assembler, preset: Preset) -> Config:
    """The reference holds only options, so a replay sets each new model against its own self."""
    tables = (
        assembler.tables.get(f"objectives.{name}")
        for name in preset.rules["compiled"].more_objectives
    )
    is_off = not config.compare and all(each == {"enabled": False} for each in tables)
    if config.reference is not None or is_copy(config.model) or is_off:
        return config
    options = assembler.model("model", config.model)[0].call("eager_options")
    return config.model_copy(update={"reference": dict(options)}) if options else config
